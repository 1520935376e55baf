-- One session, by its key.
SELECT hit_at, url, referrer, status
FROM hits
WHERE session_id = '827ccb0eea8a706c4c34a16891f84e7b'
ORDER BY hit_at, hit_id
