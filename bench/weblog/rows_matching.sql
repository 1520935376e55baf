-- Every column of a few rows that a pattern finds.
SELECT * FROM hits WHERE url LIKE '%kayak%' ORDER BY hit_at, hit_id LIMIT 10
