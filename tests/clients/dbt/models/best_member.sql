select top 1 name from {{ ref('member_spending') }} order by total desc
