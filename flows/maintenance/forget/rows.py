"""Erase some of a table's rows, from every state that its history holds.

The live table goes first and the old files last, so that after a kill the same command finds what is left.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from blocks.errors import BadInput
from blocks.lake.checksums import file_checksum
from blocks.lake.local import UNFINISHED
from blocks.messages import some
from blocks.warehouse import Commit, Load, Partition, TableState
from blocks.warehouse.commits import Files
from blocks.warehouse.embedded import ScratchWarehouse
from flows.engine.publishing.erasure import Erasure, erase_traces
from flows.engine.storage import layout
from flows.engine.storage.exports import read_index, write_index
from flows.engine.storage.history import History
from flows.engine.storage.manifests import Manifest, manifests_under
from flows.engine.storage.store import Store
from flows.maintenance.forget.matching import Matching, read_condition


@dataclass
class _Found:
    """`gone` partitions go whole, and `touched` ones lose rows in some state. `untold` files cannot be searched."""

    rows: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    gone: set[str] = field(default_factory=set)
    touched: set[str] = field(default_factory=set)
    files: list[str] = field(default_factory=list)
    untold: list[str] = field(default_factory=list)

    def scrubbed(self, loads: Sequence[Load]) -> list[Load]:
        """A reason may quote a row, and a landing that is parsed again would bring the rows back."""
        return [
            load._replace(
                reason=load.reason and "Its reason was erased by `lakeward forget`. Run again to see it.",
                landing=None if load.partition_id in self.touched else load.landing,
            )
            for load in loads
            if load.partition_id not in self.gone
        ]


def forget_rows(store: Store, name: str, where: str, *, for_real: bool) -> Erasure:
    lake, history, state = store.lake, store.history(name), store.ledger.state(name)
    if not (state.head and state.head.stored):
        raise BadInput(
            f"{name} has no rows to search yet. Rebuild it with its pipeline's --rebuild, or erase it whole."
        )
    condition = read_condition(where, store.warehouse.dialect)
    manifests = manifests_under(lake, layout.folder(layout.RAW, name))
    names = list(lake.list(layout.folder(layout.TABLES, name)))
    with store.replayed(history, state.number) as scratch, lake.reading(names) as opened:
        matching, paths = Matching(scratch, state.head.table, condition), dict(zip(names, opened, strict=True))
        found = _find(scratch, matching, state, history, manifests, paths)
        erasure = Erasure({"rows": found.rows, "Parquet files that hold them": len(found.files)})
        landings = _landings_to_delete(store, name, state, manifests, found, erasure)
        exports = _exports_to_delete(store, name, state, found, erasure)
        if not (found.rows or found.touched or found.files or state.head.kind == "forget"):
            erasure.notes.append(f"No row of {name} or of its history meets the condition.")
            return erasure
        drops_history = not {file for commit in history.commits() for file in commit.all_files}.isdisjoint(found.untold)
        if drops_history:
            erasure.notes.append("Some older files cannot be searched, so the table's earlier history goes too.")
        erasure.may_return = _may_return(state, found)
        if not for_real:
            return erasure
        commit = _publish(store, scratch, state, found)
        index = read_index(lake, name)
        lake.delete(file for key in exports for file in index[key].files)
        write_index(lake, name, {key: export for key, export in index.items() if key not in exports})
        if drops_history:
            store.history(name).delete_before(commit.number)
        else:
            _rewrite(store, name, history, found, matching, paths)
    lake.delete(file for manifest in landings for file in (*manifest.files, manifest.name + layout.MANIFEST))
    lake.delete([*(names if drops_history else [*found.files, *found.untold]), *_unfinished(store, name, manifests)])
    erase_traces(store, name, erasure, before=commit.number)
    return erasure


def _find(
    scratch: ScratchWarehouse,
    matching: Matching,
    state: TableState,
    history: History,
    manifests: Sequence[Manifest],
    paths: Mapping[str, Path],
) -> _Found:
    """Search everything, and leave the scratch table without the rows."""
    assert state.head
    table, found = state.head.table, _Found()
    ids = {load.partition_id for load in state.loads} | {id for m in manifests for id in m.request_fingerprints}
    ids |= {
        load.partition_id
        for commit in history.commits()
        if commit.table.layout == table.layout
        for load in commit.loads
    }
    found.gone = matching.partitions_named(ids)
    matching.find_keys(list(paths.values()))
    partitions = list(map(table.partition, state.published))
    before = scratch.count_by_partition(table, partitions)
    matching.delete_from(state.head.stored[:1])
    found.counts = dict.fromkeys(before, 0) | scratch.count_by_partition(table, partitions)
    found.rows = state.head.row_count - (scratch.row_count(table.name) or 0)
    found.touched = {id for id, count in before.items() if found.counts[id] < count} | found.gone
    if table.partitioning.has_subjects:
        found.gone |= {id for id in found.touched if not found.counts.get(id)}
    matching.whole_partitions = list(map(table.partition, found.gone))
    matching.delete_from(state.head.stored[1:])
    checksums = {file: checksum for commit in history.commits() for file, checksum in commit.all_files.items()}
    for name, path in paths.items():
        # A damaged file must not be written again, as it would get a new checksum and pass for a sound one.
        is_damaged = name in checksums and file_checksum(path) != checksums[name]
        if is_damaged or (labels := matching.in_file(path)) is None:
            found.untold.append(name)
        elif labels:
            found.files.append(name)
            found.touched.update(filter(None, labels))
    return found


def _landings_to_delete(
    store: Store, name: str, state: TableState, manifests: Sequence[Manifest], found: _Found, erasure: Erasure
) -> list[Manifest]:
    """A reply goes if it is only about what is erased, or if no published row needs it. Any other is named."""
    in_use = {load.landing for load in state.loads}
    unfinished = set(map(layout.run_of, store.lake.list(layout.folder(layout.OPEN, name))))
    doomed = []
    for manifest in manifests:
        if not manifest.sizes or found.touched.isdisjoint(manifest.request_fingerprints):
            continue
        is_needed = manifest.name in in_use or layout.run_of(manifest.name) in unfinished
        if is_needed and not found.gone.issuperset(manifest.request_fingerprints):
            erasure.out_of_reach.append(
                f"{store.lake.uri(manifest.name)}.*, a raw reply that holds other rows too. The table does not need "
                "it, so you may delete it; its rows then cannot be parsed again without a new request."
            )
        else:
            doomed.append(manifest)
    erasure.counts["raw replies"] = sum(len(manifest.sizes) for manifest in doomed)
    return doomed


def _unfinished(store: Store, name: str, manifests: Sequence[Manifest]) -> list[str]:
    """What killed runs left half written: nothing says which rows it holds. A run that is still writing it fails."""
    complete = {manifest.name for manifest in manifests}
    raw = store.lake.list(layout.folder(layout.RAW, name))
    return [*(file for file in raw if layout.landing_of(file) not in complete), *store.lake.list(UNFINISHED)]


def _exports_to_delete(store: Store, name: str, state: TableState, found: _Found, erasure: Erasure) -> set[str]:
    index = read_index(store.lake, name)
    doomed = {key for key, export in index.items() if export.partition_id in found.touched}
    erasure.counts["exported files"] = sum(len(index[key].files) for key in doomed)
    if any(index[key].partition_id not in found.gone for key in doomed):
        erasure.notes.append("The pipeline's next run exports again, without the rows, what the table still has.")
    older = [file for key, export in index.items() if export.lasting and key not in doomed for file in export.files]
    erasure.out_of_reach += [f"{store.lake.uri(file)}, a copy of a snapshot, which was not searched." for file in older]
    if state.head and not state.head.definition.pipeline:
        erasure.out_of_reach.append("files that an earlier release exported. Run the pipeline once before erasing.")
    return doomed


def _may_return(state: TableState, found: _Found) -> str:
    assert state.head
    pipeline = state.head.definition.pipeline or "its pipeline"
    if found.gone:
        return (
            f"The next run of {pipeline} that asks for {some(sorted(found.gone))} will fetch the rows again. "
            "Take that out of its arguments, file or Variable."
        )
    if not state.head.table.mirror and all(load.settled for id, load in state.published.items() if id in found.touched):
        return f"A run of {pipeline} with --refresh would fetch the rows again, if the source still has them."
    return f"The next run of {pipeline} will fetch the rows again if the source still has them. Erase them there too."


def _publish(store: Store, scratch: ScratchWarehouse, state: TableState, found: _Found) -> Commit:
    assert state.head
    loads = [
        load._replace(row_count=found.counts[load.partition_id])
        if load.status == "published" and load.partition_id in found.touched
        else load
        for load in found.scrubbed(state.loads)
    ]
    counts = {"row_count": state.head.row_count - found.rows, "removed": found.rows}
    snapshot = store.snapshot(scratch, state.head.stored)
    return store.commit(store.restatement("forget", state, state.number + 1, loads=loads, snapshot=snapshot, **counts))


def _rewrite(
    store: Store, name: str, history: History, found: _Found, matching: Matching, paths: Mapping[str, Path]
) -> None:
    """Have each earlier commit name files without the rows, so that it can still be restored."""
    commits = history.commits()
    named = {file for commit in commits for file in commit.all_files}
    rewritten = {
        file: store.write_rows(name, matching.rest_of(paths[file])) for file in named.intersection(found.files)
    }
    store.lake.flush()

    def without_rows(files: Files) -> Files:
        return {new: sum for old in files for new, sum in rewritten.get(old, {old: files[old]}).items()}

    for commit in commits:
        snapshot = commit.snapshot and {table: without_rows(files) for table, files in commit.snapshot.items()}
        replaced, firsts = ([id for id in ids if id not in found.gone] for ids in (commit.replaced, commit.first_loads))
        loads = [
            load._replace(row_count=None) if load.partition_id in found.touched and load.row_count else load
            for load in found.scrubbed(commit.loads)
        ]
        kept = replace(commit, snapshot=snapshot, files=without_rows(commit.files), loads=loads)
        history.write(_without_bounds(replace(kept, replaced=replaced, first_loads=firsts)))
    history.delete_before(0)


def _without_bounds(commit: Commit) -> Commit:
    """The ranges that tell a commit's statements where to look are made of keys. A replay can look everywhere."""
    patch = commit.patch
    if patch and patch.leaving:
        patch = replace(patch, leaving=[Partition.whole().id])
    return replace(commit, key_range=None, patch=patch)
