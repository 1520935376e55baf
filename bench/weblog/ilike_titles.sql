SELECT browser, count(*) AS views
FROM hits
WHERE title ILIKE '%KAYAK%' AND user_agent NOT ILIKE '%bot%'
GROUP BY browser
ORDER BY browser
