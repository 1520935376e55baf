shop:
  target: plain
  outputs:
    plain: &plain
      type: redshift
      host: "{{ env_var('PGHOST') }}"
      port: "{{ env_var('PGPORT') | as_number }}"
      user: "{{ env_var('PGUSER') }}"
      password: "{{ env_var('PGPASSWORD') }}"
      dbname: dev
      schema: shop
      threads: 4
      # dbt would otherwise hide some failures by trying again.
      retries: 0
    # Reads the catalog with SHOW, and drops without taking turns.
    modern:
      <<: *plain
      datasharing: true
      allow_concurrent_drops: true
