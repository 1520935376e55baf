{{ config(materialized='table', dist='buyer_id', sort=['total', 'buyer_id']) }}
select buyer_id, sum(amount) as total, count(*) as orders from {{ ref('orders') }} group by 1
