-- Both of its tables are rebuilt at once, and each takes this view and the next one with it.
select m.name, s.total from {{ ref('members') }} m join {{ ref('spending') }} s on s.buyer_id = m.id
