SELECT country, city, count(DISTINCT visitor_id) AS visitors
FROM hits
GROUP BY country, city
ORDER BY visitors DESC, country, city
LIMIT 10
