{{ config(materialized='table', dist='all', sort='id', sort_type='interleaved', contract={'enforced': true}) }}
select id, name::varchar(40) as name from {{ ref('buyers') }} where is_member
