"""The status as one self-contained HTML page."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

from jinja2 import Environment, PackageLoader

from blocks.warehouse import Warehouse
from flows.status.calendars import age, calendar_rows
from flows.status.charts import charts
from flows.status.ledger_view import STATES, TableStatus
from flows.status.remedies import Problem

RUNS_OF_A_CHECK = 30
MAX_CHECKS = 200


def render_page(
    warehouse: Warehouse,
    tables: Sequence[TableStatus],
    problems: Sequence[Problem],
    start: date,
    end: date,
    now: datetime,
) -> str:
    environment = Environment(loader=PackageLoader("flows.status", "."), autoescape=True, trim_blocks=True)
    return environment.get_template("page.html").render(
        tables=tables,
        problems=problems,
        charts=list(charts(warehouse, tables, start, end)),
        checks=_check_history(warehouse),
        start=start,
        end=end,
        now=now,
        states=STATES,
        calendar_rows=calendar_rows,
        age=age,
    )


def _check_history(warehouse: Warehouse) -> dict[tuple[str, str], list[tuple[Any, ...]]]:
    """Each check's worst result in each of its last runs, the oldest first. Checks in trouble lead."""
    if warehouse.columns("_check_results") is None:
        return {}
    history: dict[tuple[str, str], list[tuple[Any, ...]]] = {}
    rows = warehouse.ask(
        f"""WITH worst AS (
            SELECT target, name, checked_at, status, message FROM _check_results WHERE TRUE QUALIFY ROW_NUMBER() OVER (
                PARTITION BY target, name, run_id ORDER BY status = 'passed', status = 'warned'
            ) = 1
        )
        SELECT * FROM worst WHERE TRUE
        QUALIFY ROW_NUMBER() OVER (PARTITION BY target, name ORDER BY checked_at DESC) <= {RUNS_OF_A_CHECK}
        ORDER BY checked_at""",
    )
    for target, name, *result in rows:
        history.setdefault((name, target), []).append(tuple(result))
    return dict(sorted(history.items(), key=lambda check: (check[1][-1][1] == "passed", check[0]))[:MAX_CHECKS])
