-- Long strings with few values.
SELECT user_agent, count(*) AS views, avg(response_ms) AS mean_ms
FROM hits
GROUP BY user_agent
ORDER BY views DESC, user_agent
LIMIT 10
