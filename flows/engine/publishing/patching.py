"""Publish to a mirror only the rows that differ from those that it has."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace as changed

from msgspec.structs import replace

from blocks.warehouse import Commit, Load, Partition, Staged, TableState
from blocks.warehouse.commits import Patch
from blocks.warehouse.partitions import RangeIndex
from blocks.warehouse.patches import GOING, Change, Patches, Scope
from blocks.warehouse.tables import PARTITION
from flows.engine.fetching.jobs import Job
from flows.engine.planning import pieces as arithmetic
from flows.engine.planning.due import keeps_lost_rows
from flows.engine.publishing.commit import Draft
from flows.engine.publishing.key_checks import key_faults
from flows.engine.publishing.sorting import Sorting
from flows.engine.run import Run
from flows.engine.storage.digests import write_digests

# From this many rows on, it pays to ask first whether all of them are new.
MANY_ROWS = 100_000
# From this size on, it pays to ask whether any key has moved, before every column is searched for such rows.
LARGE_TABLE_ROWS = 1_000_000


class Patching:
    """The publish of one comparison. The draft's staged partitions are the due ones and the touched ones."""

    def __init__(self, run: Run, job: Job, draft: Draft) -> None:
        assert job.comparison and job.source.mirroring
        self._run, self._job, self._draft, self._found = run, job, draft, job.comparison
        self._table, self._mirroring, self._staged = job.source.table, job.source.mirroring, draft.staged
        state = run.store.ledger.state(self._table.name)
        self._patches = Patches(draft.staged.sql, draft.stored(state)[0], run.warehouse.sql_type)
        is_rereading = run.options.refresh or draft.restarts
        self._keeping = [p for p in self._staged.partitions if keeps_lost_rows(job.source, state, p, is_rereading)]
        self._sorting: Sorting | None = None
        self._is_whole, self._is_overtaken = True, False
        self.keeps_files = False
        self.changed: set[str] = set()

    def to_judge(self) -> Staged | None:
        """For users' checks: the due partitions, and the settled ones that have really changed, each of them whole."""
        staged, sql, touched = self._staged, self._staged.sql, self._found.touched
        if touched:
            rows = self._patches.difference(staged.rows, self._scope(staged.partitions))
            places = (
                f"SELECT DISTINCT {sql.position(touched)} FROM ({rows}) AS t WHERE t.{PARTITION} <> '{Change.STAY}'"
            )
            touched = [touched[place] for (place,) in self._run.warehouse.query(places).rows if place is not None]
        # Having no undated rows, or none in the future, is not worth a check's complaint.
        idle = {Partition.undated(), *(each for each in self._job.partitions if each.start and not each.end)}
        due = (each for each in self._job.partitions if each not in idle or self._found.counts.get(each.id))
        if not (partitions := [*due, *touched]):
            return None
        rows = self._patches.whole_partitions(staged.rows, partitions, self._found.extent)
        return changed(staged, partitions=partitions, rows=rows)

    def key_faults(self) -> dict[str, str]:
        if not self._draft.files or (self._mirroring.is_key_enforced and not self._found.has_null_keys):
            return {}
        rows, found = self._staged.rows, self._found
        if self._table.rows_move and (found.unchanged or found.whole != found.read):
            rows = self._patches.with_twins(rows, found.unchanged, found.extent, self._draft.key_range)
        return key_faults(self._run.warehouse, changed(self._staged, rows=rows))

    def commit(self, state: TableState, commit: Commit) -> Commit | None:
        """One attempt. With nothing to change, the loads are only noted in the ledger. Raises Overtaken."""
        passed = [self._table.partition(id) for id in commit.replaced]
        self._is_overtaken = state.number != (self._draft.planned_on.number if self._draft.planned_on else 0)
        self._is_whole = passed == list(self._staged.partitions) and not self._is_overtaken
        commit = replace(commit, replaced=[], files={}, partial=False)
        scope, store = self._scope(passed), self._run.store
        before = 0 if self._draft.afresh or not state.head else state.head.row_count
        if not (passed and self._found.read):
            return self._conclude(state, commit, Counter(), None)
        if self._is_whole and self._only_adds(before, scope):
            self.keeps_files, counts = True, self._job.rows.written.counts
            self.changed = {id for id, count in counts.items() if count}
            commit = replace(commit, files=self._draft.files, patch=Patch(self._job.started_at, only_adds=True))
            return self._conclude(state, commit, Counter({Change.ADD: counts.total()}), self._staged.rows)
        query = self._patches.difference(self._staged.rows, self._narrowed(before, scope))
        with store.warehouse.result(self._table.name, self._patches.schema, query) as (relation, batches):
            sorting = self._sorting = Sorting(self._job, self._staged.partitions)
            files = store.write_rows(self._table.name, sorting.kept(batches))
            self.changed = sorting.changed
            patch = Patch(self._job.started_at, sorting.leaving(), drops_null_keys=sorting.has_null_keys)
            commit = replace(commit, files=files, patch=patch)
            return self._conclude(state, commit, sorting.counts, None if sorting.is_amended else relation)

    def _scope(self, passed: Sequence[Partition]) -> Scope:
        read_at = self._job.started_at if self._is_overtaken else None
        return Scope(self._found.extent, passed, self._keeping, self._draft.key_range, read_at)

    def _narrowed(self, before: int, scope: Scope) -> Scope:
        """Recent integer keys lie close together, but scattered ones or UUIDs would have the whole table read."""
        least, greatest = scope.key_range or (None, None)
        is_near = isinstance(least, int) and isinstance(greatest, int) and greatest - least < before / 10
        if not self._table.rows_move or before < LARGE_TABLE_ROWS or is_near:
            return scope
        found = self._run.warehouse.query(self._patches.any_moved(self._staged.rows, scope)).rows
        return changed(scope, has_moved_keys=bool(found))

    def _only_adds(self, before: int, scope: Scope) -> bool:
        if not before or self._job.rows.written.counts.total() < MANY_ROWS:
            return not before
        return not self._run.warehouse.query(self._patches.any_published(self._staged.rows, scope)).rows

    def _conclude(self, state: TableState, commit: Commit, counts: Counter[str], rows: str | None) -> Commit | None:
        store, head = self._run.store, state.head
        listed = RangeIndex([*self._job.partitions, *(p for p in self._found.touched if p.id in self.changed)])
        loads = [
            load
            for load in commit.loads
            if load.status != "published" or listed.overlapping(Partition.of_range(load.partition_id))
        ]
        if head and not commit.files and _says_nothing_new(state, commit, loads):
            store.ledger.record(loads)
            return None
        coming = counts[Change.ADD] + counts[Change.CHANGE] + counts[Change.PUT_BACK]
        kept, gone = (head.row_count, 0) if head and not self._draft.afresh else (0, head.row_count if head else 0)
        # What runs that made no commit have noted since the last one is not in the lake yet.
        noted = state.published.values() if head and commit.base == head.base else ()
        commit = replace(
            commit,
            loads=[*(load for load in noted if head and load.recorded_at > head.committed_at), *loads],
            added=counts[Change.ADD],
            changed=counts[Change.CHANGE],
            removed=counts[Change.REMOVE] + counts[Change.MARK] - counts[Change.PUT_BACK] + gone,
            row_count=kept + coming - sum(counts[change] for change in GOING),
            rows_written=(head.rows_written if head else 0) + counts.total() - counts[Change.STAY],
        )
        return store.commit(commit, rows)

    def remember(self) -> None:
        """Once the table is as this run leaves it: keep the digests, and say how far the comparison got."""
        run, name, found, sorting = self._run, self._table.name, self._found, self._sorting
        head = run.store.ledger.state(name).head
        if not head or run.store.history(name).latest != head.number:
            return
        # A piece keeps its digest only if the table now has just the rows that the digest was taken of.
        unpublished = RangeIndex([] if self._is_whole else found.read)
        doubtful = sorting.doubtful if sorting else set()
        pieces = [
            piece.forgotten()
            if self._is_overtaken or unpublished.overlapping(piece.range) or piece.range in doubtful
            else piece
            for piece in found.digests.pieces
        ]
        if self._mirroring.cuts_freely:
            pieces = arithmetic.united(pieces, arithmetic.piece_size(head.row_count))
        shift = found.sieve.keep(pieces) if found.sieve and found.read else found.digests.bucket_shift
        write_digests(run.store, head, changed(found.digests, pieces=pieces, bucket_shift=shift))
        since = min((piece.compared_at for piece in pieces if piece.rows), default=self._job.started_at)
        whole, now = Partition.whole().id, run.store.now()
        run.store.ledger.record([Load(name, whole, None, "compared", None, since, now, run.id, "", "", None)])
        if found.waiting:
            rows = sum(piece.rows for piece in found.waiting)
            run.report.note(f"{name}: compare_seconds ran out, so about {rows:,} older rows wait for the next runs.")
        if sorting and (count := sorting.counts[Change.STAY]):
            run.report.note(
                f"{name}: the source no longer has {count:,} of its rows. They stay, and cannot be marked, as the "
                "table has no key. Give it a key, or set deletes to remove."
            )


def _says_nothing_new(state: TableState, commit: Commit, loads: Iterable[Load]) -> bool:
    head = state.head
    assert head
    is_alike = all(getattr(head, name) == getattr(commit, name) for name in ("definition", "stored", "base", "paused"))
    return is_alike and not any(state.problems.overlapping(x.partition_id) for x in loads if x.status == "published")
