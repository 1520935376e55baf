-- Two long keys, one of them chosen by CASE, and a later page of the answer.
SELECT CASE WHEN channel = 'link' THEN referrer ELSE channel END AS source, url, count(*) AS views
FROM hits
WHERE hit_date >= DATE '2031-03-25' AND is_mobile
GROUP BY 1, 2
ORDER BY views DESC, 1, 2
LIMIT 10 OFFSET 500
