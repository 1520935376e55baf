SELECT count(DISTINCT session_id) AS sessions FROM hits
