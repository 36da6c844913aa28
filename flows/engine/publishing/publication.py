"""Stage one table's landings, check them, and publish the partitions that pass."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from blocks.errors import Fatal, LakewardError
from blocks.warehouse import Commit, Load, Partition, Staged, Warehouse
from blocks.warehouse.tables import PARTITION
from flows.engine.fetching.jobs import Job, carried_out
from flows.engine.planning.conflicts import is_cut_alike
from flows.engine.planning.due import has_settled
from flows.engine.publishing.commit import Attempt, Draft, KeysAtFault
from flows.engine.publishing.holds import failed_checks, holds
from flows.engine.publishing.key_checks import key_faults
from flows.engine.publishing.migration import exposes, finish_migration, migrate
from flows.engine.publishing.patching import Patching
from flows.engine.publishing.work import Work
from flows.engine.reporting.outcomes import Outcome
from flows.engine.run import Run
from flows.engine.runtime.invocation import lakeward_command

Totals = dict[str, dict[str, Any]]


class Publication:
    """What becomes of one source's jobs."""

    def __init__(self, run: Run, work: Work) -> None:
        self._run, self._work, self._source, self._table = run, work, work.source, work.source.table
        jobs = carried_out(work.jobs)
        self._partitions = {partition.id: partition for job in jobs for partition in job.partitions}
        self._jobs = {partition.id: job for job in jobs for partition in job.partitions}
        self._failed = {id: reason for job in jobs for id, reason in job.rows.failures.items()}
        self._held: dict[str, str] = {}
        self._published: dict[str, Load] = {}
        self._unchanged: set[str] = set()
        self._unrecorded = set(self._partitions)
        self._totals: tuple[Totals, Totals] = ({}, {})
        self._warehouse_failed = False

    @property
    def is_recorded(self) -> bool:
        """False if the ledger does not know of some landing, so that the next run should look for it."""
        return not (self._unrecorded or self._warehouse_failed)

    def carry_out(self) -> list[Outcome]:
        if any(job.is_withdrawn for job in self._jobs.values()):
            self._work.outcomes.clear()
            return []
        ready = [id for id in self._partitions if id not in self._failed]
        try:
            if ready or not self._partitions:
                self._publish(ready)
        except (LakewardError, OSError) as error:
            if isinstance(error, Fatal):
                raise
            # The fault is not in the replies, so the next run may use them again.
            self._warehouse_failed, reason = True, self._run.invocation.explain(error)
            self._failed |= {id: reason for id in ready if id in self._unrecorded and id not in self._held}
            if not ready:
                self._run.report.fail(f"{self._table.name} failed: {reason}")
        self._record_problems()
        return [self._outcome(id) for id in self._partitions]

    def _publish(self, ready: Sequence[str]) -> None:
        run, work, table, warehouse = self._run, self._work, self._table, self._run.warehouse
        jobs = {self._jobs[id] for id in ready}
        files = {name: sum for job in jobs for name, sum in job.rows.written.files.items()}
        ends = [end for job in jobs for end in job.rows.written.key_ends]
        if ends and isinstance(ends[0], str) and not warehouse.sorts_by_code_point(table.name):
            ends = []
        sql = warehouse.sql(table)
        if work.afresh:
            # The old rows are about to go, and may have other columns, so checks see the table as empty.
            sql = replace(sql, relation=lambda name: warehouse.no_rows(table.stored[0].schema))
        else:
            migrate(run, work)
        with warehouse.staging(table.name, table.staged_schema, run.lake, sorted(files)) as rows:
            draft = Draft(
                work.definition,
                work.planned_on,
                Staged(table, [self._partitions[id] for id in ready], rows, sql),
                files,
                afresh=work.afresh,
                restarts=not is_cut_alike(run.store.ledger.state(table.name), self._source),
                resumes=run.options.refresh,
                key_range=(min(ends), max(ends)) if ends else None,
                kind="erase" if work.afresh and exposes(run.store, table) else "load",
            )
            if self._source.mirroring:
                self._patch(draft, *jobs)
            else:
                self._replace(draft)

    def _replace(self, draft: Draft) -> None:
        run, staged = self._run, draft.staged
        # A file can hold rows of a partition that failed; they are staged with it, and never published.
        if beside := [id for id in self._failed if self._jobs[id].rows.written.counts[id]]:
            staged = staged.without(beside)
        self._held = holds(run, self._work, staged, self._jobs) if staged.partitions else {}
        if self._table.totals and staged.partitions:
            self._totals = _totals(run.warehouse, staged)
        try:
            self._commit_passed(replace(draft, staged=staged, checks_keys=True))
        except KeysAtFault:
            self._held |= key_faults(run.warehouse, staged)
            self._commit_passed(replace(draft, staged=staged))

    def _commit_passed(self, draft: Draft) -> None:
        for loads in self._run.warehouse.split(self._table, self._passed(draft)):
            self._commit(draft, [*loads, *self._problems()])
            draft = replace(draft, afresh=False, restarts=False, checks_keys=False)

    def _patch(self, draft: Draft, job: Job) -> None:
        assert job.comparison
        run, work, touched = self._run, self._work, job.comparison.touched
        draft = replace(draft, staged=replace(draft.staged, partitions=[*job.partitions, *touched]))
        patching = Patching(run, job, draft)
        self._partitions |= {partition.id: partition for partition in touched}
        self._jobs |= {partition.id: job for partition in touched}
        try:
            judged = patching.to_judge() if work.checks else None
            self._held = (failed_checks(run, work, judged) if judged else {}) | patching.key_faults()
            self._unrecorded |= self._held.keys()
            commit = self._commit(draft, [*self._passed(draft), *self._problems()], patching.commit)
        finally:
            # A settled partition has an outcome of this publish only if something has happened to it.
            for id in {partition.id for partition in touched} - self._published.keys() - self._held.keys():
                del self._partitions[id]
            if not patching.keeps_files:
                run.lake.delete(draft.files)
        work.outcomes[:] = [outcome for outcome in work.outcomes if outcome.partition.id not in self._partitions]
        self._unchanged = {
            id for id in self._published if id not in patching.changed and (id in work.previous or not commit)
        }
        if not self._held:
            finish_migration(run, work)
        patching.remember()

    def _passed(self, draft: Draft) -> list[Load]:
        if self._work.afresh and (self._held or self._failed):
            raise LakewardError("The table is redefined only once every partition has passed, so it is as it was.")
        return [self._load(each.id, "published") for each in draft.staged.partitions if each.id not in self._held]

    def _commit(self, draft: Draft, loads: Sequence[Load], attempt: Attempt | None = None) -> Commit | None:
        ledger, name = self._run.store.ledger, self._table.name
        had = head.row_count if (head := ledger.state(name).head) else 0
        commit = draft.commit(self._run.store, loads, attempt)
        self._unrecorded -= {load.partition_id for load in loads}
        pieces = ledger.state(name).published
        for load in loads:
            if load.status == "published" and any(
                (piece.run_id, piece.as_of) == (load.run_id, load.as_of)
                for piece in pieces.overlapping(load.partition_id)
            ):
                self._published[load.partition_id] = load
        if commit:
            self._report(commit, had)
        return commit

    def _report(self, commit: Commit, had: int) -> None:
        report, name = self._run.report, self._table.name
        report.changed(name, added=commit.added, changed=commit.changed, removed=commit.removed)
        if had > 2 * (left := had + commit.added - commit.removed) and commit.kind != "erase":
            undo = lakeward_command(self._run.options, "restore", name, "--to", commit.number - 1)
            report.warn(f"{name} went from {had:,} rows to {left:,}. To undo that: {undo}", alert=True)

    def _load(self, id: str, status: Literal["published", "held", "failed"], reason: str | None = None) -> Load:
        source, partition, job = self._source, self._partitions[id], self._jobs[id]
        manifest = None if status == "failed" and self._warehouse_failed else job.manifest
        as_of = manifest.as_of if manifest else job.started_at
        # A landing that is parsed again keeps what it was asked with, even for a piece of its range.
        asked = (
            self._work.previous[id].request_fingerprint if manifest and id not in manifest.request_fingerprints else ""
        )
        return Load(
            self._table.name,
            id,
            partition.day,
            status,
            None if status == "failed" else job.row_count(id),
            as_of,
            self._run.store.now(),
            self._run.id,
            manifest.request_fingerprints.get(id, asked) if manifest else source.request_fingerprint(partition),
            source.parse_fingerprint(partition),
            manifest.name if manifest else None,
            reason,
            self._table.layout,
            self._table.origin,
            settled=source.max_age is None and has_settled(source, partition, as_of),
            route=manifest.route if manifest else source.route,
        )

    def _problems(self) -> list[Load]:
        held = (self._load(id, "held", reason) for id, reason in self._held.items() if id in self._unrecorded)
        failed = (self._load(id, "failed", reason) for id, reason in self._failed.items() if id in self._unrecorded)
        return [*held, *failed]

    def _record_problems(self) -> None:
        if not self._work.afresh:
            self._run.store.ledger.record(self._problems())
            self._unrecorded.clear()

    def _outcome(self, id: str) -> Outcome:
        name, partition, previous = self._table.name, self._partitions[id], self._work.previous.get(id)
        if load := self._published.get(id):
            before, after = (sums.get(id, {}) for sums in self._totals)
            totals = {column: (before.get(column), after.get(column)) for column in self._table.totals}
            return Outcome(
                name, partition, "current" if id in self._unchanged else "published", load, previous, totals=totals
            )
        if reason := self._held.get(id) or self._failed.get(id):
            return Outcome(name, partition, "held" if id in self._held else "failed", previous, previous, reason)
        return Outcome(name, partition, "superseded", previous, previous)


def _totals(warehouse: Warehouse, staged: Staged) -> tuple[Totals, Totals]:
    """The sums of the table's `totals` columns by partition id: as published, and as staged."""
    table, sql = staged.table, staged.sql
    sums = ", ".join(f"SUM({sql.columns([column], 't')})" for column in table.totals)
    by, width = sql.columns(table.partition_by, "t"), len(table.partition_by)
    published = f"{sql.target} AS t WHERE {sql.in_partitions(staged.partitions)}"
    old = warehouse.query(f"SELECT {by}, {sums} FROM {published} GROUP BY {sql.columns(table.partition_by)}")
    before = {Partition.of(*row[:width]).id: dict(zip(table.totals, row[width:], strict=True)) for row in old.rows}
    if not before:
        return {}, {}
    new = warehouse.query(f"SELECT t.{PARTITION}, {sums} FROM {staged.rows} AS t GROUP BY t.{PARTITION}")
    return before, {row[0]: dict(zip(table.totals, row[1:], strict=True)) for row in new.rows}
