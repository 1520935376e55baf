-- A key that is spread over 63 bits.
SELECT visitor_id, count(*) AS views, sum(bytes_sent) AS bytes FROM hits GROUP BY 1 ORDER BY views DESC, 1 LIMIT 10
