"""Erase a whole table."""

from blocks.warehouse.tables import SIGHTINGS_PREFIX
from flows.engine.publishing.erasure import Erasure, erase_traces
from flows.engine.storage import layout
from flows.engine.storage.exports import read_index
from flows.engine.storage.store import Store


def forget_table(store: Store, name: str, *, for_real: bool) -> Erasure:
    lake, warehouse, state = store.lake, store.warehouse, store.ledger.state(name)
    definition = store.definition(name)
    # A table of that name that no load of Lakeward's made is the user's own.
    tables = [table.name for table in state.head.stored] if state.head else []
    if state.published and not state.head:
        tables = [name, SIGHTINGS_PREFIX + name]
    exports = [file for export in read_index(lake, name).values() for file in export.files]
    areas = (layout.RAW, layout.TABLES, layout.OPEN)
    files = [file for area in areas for file in lake.list(layout.folder(area, name))]
    records = list(lake.list(layout.folder(layout.COMMITS, name)))
    rows = (warehouse.row_count(name) or 0) if tables else 0
    erasure = Erasure({"rows": rows, "commits": len(records), "lake files": len(files), "exported files": len(exports)})
    if definition and definition.pipeline:
        erasure.may_return = (
            f"The next run of {definition.pipeline} that asks for {name} will fetch it again, and pay for it if it is "
            "paid for. Take it out of that pipeline's arguments or Variable."
        )
    else:
        erasure.out_of_reach.append("files that an earlier release exported, as no run has listed them since.")
    if for_real:
        # The ledger goes last, so that the table can still be named if this has to be run again.
        for group in (exports, [layout.export_index_name(name)], records, files):
            lake.delete(group)
        for table in tables:
            warehouse.drop(table)
        erase_traces(store, name, erasure)
    return erasure
