select d.id, d.amount as replaced, m.amount as merged from {{ ref('by_delete_insert') }} d join {{ ref('by_merge') }} m using (id)
