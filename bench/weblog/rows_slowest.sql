-- Every column, in an order that the files are not in.
SELECT * FROM hits ORDER BY response_ms DESC, hit_id LIMIT 20
