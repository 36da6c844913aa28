"""The transaction that publishes to BigQuery, and how many partitions one can take."""

import json
from collections.abc import Sequence

from sqlglot import Dialect, TokenType
from sqlglot.errors import TokenError

from blocks.errors import LakewardError
from blocks.sql import literal
from blocks.warehouse.bigquery_jobs import OVERTAKEN
from blocks.warehouse.bigquery_schema import partition_column, sql_type
from blocks.warehouse.ledger import LEDGER, Load
from blocks.warehouse.statements import Statements

# BigQuery's limits, less room for what surrounds the measured part.
MAX_DAYS_TOUCHED = 4_000
MAX_SQL_CHARACTERS = 1_000_000
MAX_PARAMETER_BYTES = 7_000_000


def loads_parameter(loads: Sequence[Load]) -> str:
    """The value of `@loads`. A parameter may be ten times as long as the SQL text."""
    return json.dumps([[None if value is None else str(value) for value in load] for load in loads])


def transaction(table_name: str, statements: Sequence[str], *, guard: str, ledger: str) -> str:
    """Two transactions that only insert do not conflict, so each first updates its table's one-row guard.

    That cancels a rival still at work, and the ledger, read after it, shows any rival that has finished.
    """
    values = ", ".join(
        f"CAST(JSON_VALUE(item, '$[{position}]') AS {sql_type(field.type)}) AS {field.name}"
        for position, field in enumerate(LEDGER.schema)
    )
    loads = f"SELECT {values} FROM UNNEST(JSON_QUERY_ARRAY(@loads)) AS item"
    later_read = (
        f"SELECT 1 FROM {ledger} AS l JOIN ({loads}) AS mine ON l.partition_id = mine.partition_id"
        f" WHERE l.table_name = {literal(table_name, 'bigquery')} AND l.status = 'published' AND l.as_of > mine.as_of"
    )
    script = [
        "BEGIN TRANSACTION",
        f"UPDATE {guard} SET publishes = publishes + 1 WHERE TRUE",
        # Not ASSERT, which is missing from the statements that BigQuery lists for transactions.
        f"SELECT IF(COUNT(*) > 0, ERROR('{OVERTAKEN}'), 0) FROM ({later_read}) AS later",
        *statements,
        f"INSERT INTO {ledger} ({', '.join(LEDGER.schema.names)}) {loads}",
        "COMMIT TRANSACTION",
    ]
    return ";\n".join(script) + ";"


def batches(sql: Statements, loads: Sequence[Load]) -> list[Sequence[Load]]:
    """`loads`, halved in date order until every part is within the limits."""
    if len(loads) < 2 or _fits(sql, loads):
        return [loads]
    ordered = sorted(loads, key=lambda load: str(load.day))
    return batches(sql, ordered[: len(loads) // 2]) + batches(sql, ordered[len(loads) // 2 :])


def _fits(sql: Statements, loads: Sequence[Load]) -> bool:
    ids = [load.partition_id for load in loads]
    if partition_column(sql.table):
        days: set[int] = set()
        for partition in map(sql.table.partition, ids):
            if partition.day:
                # Rows of a span that ends within a day reach into that day too.
                length = (partition.end - partition.start) if partition.start and partition.end else None
                count = length.days + bool(length.seconds) if length else 1
                days.update(range(partition.day.toordinal(), partition.day.toordinal() + count))
        if len(days) > MAX_DAYS_TOUCHED:
            return False
    # The longest form, which a retry may need even if the first try does not.
    longest = sql.publish(sql.target, loads, ids[1:], all_staged=False)
    return sum(map(len, longest)) <= MAX_SQL_CHARACTERS and len(loads_parameter(loads)) <= MAX_PARAMETER_BYTES


def refuse_changes(sql: str) -> None:
    """BigQuery has no read-only mode, but there a lone statement that starts as a query can change nothing."""
    try:
        kinds = [token.token_type for token in Dialect.get_or_raise("bigquery").tokenize(sql)]
    except TokenError:
        raise LakewardError("The SQL has a quote or comment that is never closed.") from None
    while kinds and kinds[-1] == TokenType.SEMICOLON:
        kinds.pop()
    starts = (TokenType.SELECT, TokenType.WITH, TokenType.FROM, TokenType.L_PAREN)
    if not kinds or kinds[0] not in starts or TokenType.SEMICOLON in kinds:
        raise LakewardError("The warehouse is read-only here. Give one SELECT statement.")
