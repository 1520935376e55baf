{{ config(materialized='ephemeral') }}
select * from {{ ref('orders') }} where loaded = (select max(loaded) from {{ ref('orders') }})
