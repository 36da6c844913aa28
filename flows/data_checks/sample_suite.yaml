# What --demo runs, on its made-up shop.
checks:
  - name: orders
    kind: column
    table: orders
    column_mapping:
      id:
        null_check: {equal_to: 0}
        unique_check: {equal_to: 0}
      quantity:
        min: {geq_to: 1}
        max: {leq_to: 10}

  - name: rules
    kind: table
    table: orders
    checks:
      known_customer: {check_statement: customer_id IN (SELECT id FROM customers)}
      enough_orders: {check_statement: COUNT(*) >= 100}

  - name: catalogue
    kind: table
    severity: warn
    table: products
    checks:
      all_in_print: {check_statement: in_print}

  - name: day_on_day
    kind: interval
    table: orders
    date_filter_column: created_at
    days_back: 1
    metrics_thresholds: {COUNT(*): 1.5, SUM(total): 2}

  - name: orders_yesterday
    kind: value
    sql: SELECT COUNT(*) FROM orders WHERE DATE(created_at) = '{{ ds }}'
    pass_value: 150
    tolerance: 10%

  - name: recent
    kind: freshness
    table: orders
    column: created_at
    max_age: 1 hour
