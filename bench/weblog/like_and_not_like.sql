-- Patterns over three columns, and the least of many strings.
SELECT host, min(url) AS first_url, min(title) AS first_title, count(*) AS views, count(DISTINCT visitor_id) AS visitors
FROM hits
WHERE title LIKE '%garden%' AND url NOT LIKE '%/forum/%.html' AND referrer LIKE 'https://www.%'
GROUP BY host
ORDER BY views DESC, host
LIMIT 10
