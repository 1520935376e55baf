-- Nearly a group for each row.
SELECT visitor_id, client_ip, date_trunc('minute', hit_at) AS started, count(*) AS views
FROM hits
GROUP BY 1, 2, 3
ORDER BY views DESC, 1, 2, 3
LIMIT 10
