{{ config(bind=false) }}
select {{ dbt.listagg('name', "' & '", 'order by id') }} as names, count(*) as members from {{ ref('members') }}
