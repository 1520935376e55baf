{{ config(materialized='incremental', incremental_strategy='merge', unique_key='id', on_schema_change='sync_all_columns') }}
select id, amount, {{ 'loaded' if is_incremental() else 'buyer_id' }} from {{ ref('newest') }}
