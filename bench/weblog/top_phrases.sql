-- Most phrases are empty.
SELECT search_engine, search_phrase, count(*) AS searches
FROM hits
WHERE search_phrase <> ''
GROUP BY search_engine, search_phrase
ORDER BY searches DESC, search_engine, search_phrase
LIMIT 10
