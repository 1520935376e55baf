SELECT status, count(*) AS views
FROM hits
WHERE url ~ '^.*/(news|blog)/[a-z-]+/[0-9]{5,}[.](html|php)$'
GROUP BY status
ORDER BY status
