SELECT count(DISTINCT client_ip) AS addresses, count(DISTINCT account) AS accounts,
       count(DISTINCT search_phrase) AS phrases, count(*) AS views
FROM hits
