select * from {{ ref('increments') }} where replaced <> merged
