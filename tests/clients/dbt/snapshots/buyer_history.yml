snapshots:
  - name: buyer_history
    relation: ref('buyers')
    config:
      unique_key: id
      strategy: check
      check_cols: [city]
      hard_deletes: invalidate
