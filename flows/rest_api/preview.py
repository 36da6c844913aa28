"""Show what one page of each resource would give, and store nothing."""

from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

import pyarrow as pa

from blocks.errors import LakewardError
from flows.engine.run import Run
from flows.rest_api.client import RestClient
from flows.rest_api.column_types import type_name
from flows.rest_api.columns import Batches
from flows.rest_api.pages import records_in
from flows.rest_api.scopes import Scope, Scopes
from flows.rest_api.settings import Api, Resource
from flows.rest_api.sources import WHOLE_READ, shaped_tables
from flows.rest_api.tables import SINCE

ROWS_SHOWN = 3
CELL_CHARACTERS = 30


async def preview(run: Run, api: Api, names: list[str], scopes: Scopes, client: RestClient) -> None:
    run.report.is_alerted = True
    shown: dict[str | None, tuple[Scope | None, pa.Table | None]] = {None: (None, None)}
    for name in names:
        if (parent := api.resources[name].parent) in shown:
            try:
                scope = await scopes.of(name, *shown[parent])
                shown[name] = scope, await _show(run, api, name, scope, client)
            except LakewardError as error:
                run.report.fail(f"{name}: {error}")
    run.report.note("This was a preview: nothing was stored.")


async def _show(run: Run, api: Api, name: str, scope: Scope, client: RestClient) -> pa.Table:
    """Report on the resource's tables, and return the rows of its own."""
    if not scope.wanted:
        run.report.note(f"{name} is not shown, as there is nothing to request it for.")
        return pa.table({})
    values = dict(zip(scope.columns, scope.wanted[0], strict=True))
    document, samples = await run.io(_first_page(client, api.resources[name], values)), []
    for table in shaped_tables(run, api, name, scope):
        rows = table.shape.rows(records_in(api.resources[name], document) or [], values)
        table.columns.add(fields := table.fields(rows))
        schema = table.columns.schema()
        samples.append(batch := Batches(schema).of(fields, [values | {SINCE: WHOLE_READ}] * len(rows)))
        if not rows:
            run.report.note(f"{table.name} has no rows in the first page.")
            continue
        # Turned on its side, since records have many more fields than a terminal has room for.
        lines = [
            {"column": field.name, "type": type_name(field.type)}
            | {f"row {number}": _short(value) for number, value in enumerate(column[:ROWS_SHOWN].to_pylist(), 1)}
            for field, column in zip(schema, batch.columns, strict=True)
        ]
        for first in range(0, len(lines), 50):
            title = f"{table.name}, continued" if first else f"{table.name}: {len(rows):,} rows in the first page"
            run.report.table(title, lines[first : first + 50])
        table.refuse_missing_key()
    return pa.Table.from_batches(samples[:1])


async def _first_page(client: RestClient, resource: Resource, values: Mapping[str, Any]) -> Any:
    async with aclosing(client.pages(resource, values, {})) as pages:
        return (await anext(pages, (b"", [])))[1]


def _short(value: object) -> str:
    text = "" if value is None else str(value)
    return text if len(text) <= CELL_CHARACTERS else text[: CELL_CHARACTERS - 3] + "..."
