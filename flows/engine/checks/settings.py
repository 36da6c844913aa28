"""The Variables and database Blocks that a suite's checks name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from blocks.errors import MissingBlock
from blocks.sql import Queryable
from blocks.variables import variable_text
from flows.engine.checks.kinds import BoundQuery, Check, RowsCheck, ThresholdCheck
from flows.engine.checks.templates import variable_names
from flows.engine.run import Run

WAREHOUSE = "warehouse"


@dataclass(frozen=True)
class Settings:
    variables: Mapping[str, str]
    databases: Mapping[str, Queryable]


async def look_up(run: Run, checks: Sequence[Check]) -> Settings:
    texts = {name: await variable_text(name) for name in variable_names(repr(checks))}
    databases = {}
    for name, may_be_schema in dict.fromkeys(named for check in checks for named in _databases_named(check)):
        try:
            databases[name] = await open_database(run, name)
        except MissingBlock:
            if not may_be_schema:
                raise
    return Settings({name: text for name, text in texts.items() if text is not None}, databases)


async def open_database(run: Run, name: str) -> Queryable:
    """A database Block, open until the run ends; or, by the name `warehouse`, the run's warehouse."""
    if name == WAREHOUSE:
        return run.warehouse
    from blocks.database import Database

    database = await run.block(Database, name)
    run.exits.callback(database.close)
    return database


def _databases_named(check: Check) -> Iterator[tuple[str, bool]]:
    ends = (check.min_threshold, check.max_threshold) if isinstance(check, ThresholdCheck) else ()
    for part in (check, *ends):
        if isinstance(part, Check | BoundQuery) and (name := part.conn_id or part.database):
            yield name, isinstance(part, RowsCheck) and not part.conn_id
