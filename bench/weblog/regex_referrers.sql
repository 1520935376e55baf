SELECT regexp_replace(split_part(referrer, '/', 3), '^(www|m)[.]', '') AS domain, count(*) AS views,
       avg(length(referrer)) AS mean_length
FROM hits
WHERE referrer IS NOT NULL
GROUP BY 1
HAVING count(*) > 100
ORDER BY views DESC, 1
LIMIT 25
