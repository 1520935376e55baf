-- Two distinct counts beside other aggregates.
SELECT hit_date, count(*) AS views, count(DISTINCT visitor_id) AS visitors, count(DISTINCT session_id) AS sessions,
       avg(seconds_on_page) AS mean_seconds, sum(revenue) AS revenue
FROM hits
GROUP BY hit_date
ORDER BY hit_date
