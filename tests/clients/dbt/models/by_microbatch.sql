{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='placed_at', begin='2024-03-01', batch_size='day') }}
select id, placed_at, amount from {{ ref('orders') }}
