{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key=['id', 'buyer_id'], sort='id') }}
-- The second build's text is wider, and dbt widens the column.
select id, buyer_id, amount, {{ "'again'" if is_incremental() else "'new'" }} as state from {{ ref('newest') }}
