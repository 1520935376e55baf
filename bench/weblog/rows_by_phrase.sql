-- Ordered by a string.
SELECT search_phrase, hit_at FROM hits WHERE search_phrase <> '' ORDER BY search_phrase, hit_at LIMIT 10
