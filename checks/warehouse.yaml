# What the `data-checks` deployment runs. docs/checks.md has the format.
checks:
  - name: works match the ledger
    kind: ledger
    table: works

  - name: works
    kind: column
    table: works
    severity: warn
    column_mapping:
      title:
        null_check: {equal_to: 0}
