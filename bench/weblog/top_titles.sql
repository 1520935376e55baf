-- A week of one country.
SELECT title, count(*) AS views
FROM hits
WHERE hit_date BETWEEN DATE '2031-03-10' AND DATE '2031-03-16' AND country = 'US' AND status = 200
GROUP BY title
ORDER BY views DESC, title
LIMIT 10
