"""What every erasure shares, and the erasure of a table's past."""

from dataclasses import dataclass, field

from blocks.sql import literal
from blocks.warehouse import Commit
from flows.engine.storage import layout
from flows.engine.storage.exports import read_index
from flows.engine.storage.run_records import erase_records
from flows.engine.storage.store import Store


@dataclass
class Erasure:
    """What goes, what cannot be reached, and why a later run might bring the rows back."""

    counts: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    out_of_reach: list[str] = field(default_factory=list)
    may_return: str | None = None


def erase_traces(store: Store, name: str, erasure: Erasure, *, before: int | None = None) -> None:
    """Erase what is kept beside the table: ledger rows, free space, and digests and check results that quote rows."""
    from flows.engine.checks.history import CHECK_RESULTS

    warehouse = store.warehouse
    table, lowered = (literal(text, warehouse.dialect) for text in (name, name.lower()))
    warehouse.delete(CHECK_RESULTS.name, f"target = {table} OR STRPOS(LOWER(sql), {lowered}) > 0")
    erase_records(store.lake, name)
    store.lake.delete([layout.digests_name(name), layout.buckets_name(name)])
    store.ledger.erase(name, before=before)
    if kept := warehouse.wipe_free_space():
        erasure.out_of_reach.append(kept)
    if not store.lake.local_path:
        erasure.out_of_reach.append(
            "any copies that the bucket keeps by soft delete (7 days by default) or versioning."
        )


def erase_past(store: Store, head: Commit) -> Erasure:
    """Leave nothing of a table but its latest commit. The old records go last, so that a killed erasure shows."""
    lake, name, erasure = store.lake, head.table.name, Erasure()
    lake.delete(file for export in read_index(lake, name).values() for file in export.files)
    lake.delete([layout.export_index_name(name)])
    files = (file for area in (layout.RAW, layout.TABLES) for file in lake.list(layout.folder(area, name)))
    lake.delete(file for file in files if file not in head.all_files and layout.run_of(file) != store.run_id)
    erase_traces(store, name, erasure, before=head.number)
    store.history(name).delete_before(head.number)
    return erasure
