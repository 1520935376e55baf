-- One visitor, who comes back all month.
SELECT hit_at, title, client_ip FROM hits WHERE visitor_id = 7033014247518178539 ORDER BY hit_at, hit_id
