select o.id, b.name, o.amount from {{ ref('orders') }} o join {{ ref('buyers') }} b on b.id = o.buyer_id
