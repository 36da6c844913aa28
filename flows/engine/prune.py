"""Delete the lake files that no published row needs any more."""

from datetime import UTC, datetime, timedelta

from blocks.errors import LakewardError
from blocks.lake.local import UNFINISHED
from blocks.sql import literal
from blocks.warehouse import LEDGER
from flows.engine import layout
from flows.engine.outcomes import explain
from flows.engine.run import Run
from flows.engine.source import Source

# Whatever the retention, files with no verdict may belong to a run that is still going.
LONGEST_RUN = timedelta(days=1)


def prune(run: Run, source: Source, retention_days: float) -> None:
    try:
        run.lake.delete(_unneeded(run, source, datetime.now(UTC) - timedelta(days=retention_days)))
    except (LakewardError, OSError) as error:
        run.report.warn(f"Old lake files of {source.table.name} were not pruned: {explain(error)}")


def _unneeded(run: Run, source: Source, cutoff: datetime) -> list[str]:
    name, lake = source.table.name, run.lake
    abandoned = min(cutoff, datetime.now(UTC) - LONGEST_RUN).timestamp()
    unneeded = [file for file, written in lake.list(UNFINISHED).items() if written < abandoned]
    raw = {} if source.paid else lake.list(layout.folder(layout.RAW, name))
    typed = lake.list(layout.folder(layout.TABLES, name))
    files = {file: written for file, written in {**raw, **typed}.items() if file.count("/") == 3}
    if source.keep_copies:
        if len({layout.run_of(file) for file in files}) <= source.keep_copies:
            return unneeded
    elif all(written >= cutoff.timestamp() for written in files.values()):
        return unneeded
    needed: dict[str, bool] = {}
    first_recorded = float("inf")
    for landing, run_id, is_needed, recorded_at in run.warehouse.query(_needs_sql(run, source, cutoff)).rows:
        first_recorded = min(first_recorded, recorded_at.timestamp())
        for owner in (landing, layout.run_of(landing), run_id):
            needed[owner] = needed.get(owner, False) or is_needed
    for file, written in files.items():
        owner = layout.landing_of(file) if file in raw else layout.run_of(file)
        # Files from before the ledger began are another warehouse's, or this one's way to a rebuild.
        if not needed.get(owner, not first_recorded < written < abandoned):
            unneeded.append(file)
    return unneeded


def _needs_sql(run: Run, source: Source, cutoff: datetime) -> str:
    """Each landing of the table, and whether any of its rows is published now or was after the cutoff."""
    warehouse = run.warehouse
    since = literal(cutoff, warehouse.dialect)
    latest_first = "PARTITION BY partition_id, status = 'published' ORDER BY as_of DESC, recorded_at DESC"
    if source.keep_copies:
        in_use = f"DENSE_RANK() OVER ({latest_first.removesuffix(', recorded_at DESC')}) <= {source.keep_copies}"
    else:
        in_use = f"COALESCE(LAG(recorded_at) OVER ({latest_first}) >= {since}, TRUE)"
    return f"""
        SELECT landing, run_id, MAX(is_needed), MIN(recorded_at) FROM (
            SELECT landing, run_id, recorded_at,
                CASE WHEN status = 'published' THEN {in_use} ELSE recorded_at >= {since} END AS is_needed
            FROM {warehouse.relation(LEDGER.name)}
            WHERE table_name = {literal(source.table.name, warehouse.dialect)} AND landing IS NOT NULL
        ) AS loads GROUP BY landing, run_id"""
