seeds:
  - name: orders
    description: What was bought
    config:
      event_time: placed_at
      column_types: {amount: "decimal(8,2)"}
    columns:
      - name: buyer_id
        data_tests:
          - not_null
          - relationships: {arguments: {to: ref('buyers'), field: id}}

models:
  - name: spending
    description: Each buyer's total
    columns:
      - name: total
        description: "With tax; in €"
      - name: buyer_id
        data_tests:
          - unique: {config: {store_failures: true}}
  - name: members
    columns:
      - {name: id, data_type: integer, constraints: [{type: not_null}, {type: primary_key, warn_unenforced: false}]}
      - {name: name, data_type: varchar(40)}
  - name: order_lines
    description: Orders with names
    columns:
      - name: name
        description: The buyer
  - name: names
    description: All members in one line
  - name: by_delete_insert
    columns:
      - name: state
        data_tests:
          - accepted_values: {arguments: {values: [new, again]}}

unit_tests:
  - name: spending_adds_up
    model: spending
    given:
      - input: ref('orders')
        rows: [{buyer_id: 7, amount: 1.25}, {buyer_id: 7, amount: 2.5}]
    expect:
      rows: [{buyer_id: 7, total: 3.75, orders: 2}]
