"""Make a commit of loads that passed the gate, on top of whatever other runs have published meanwhile."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from blocks.errors import LakewardError
from blocks.warehouse import Commit, Definition, Load, Staged, StoredTable, Table, TableState
from blocks.warehouse.commits import Files, KeyRange, Kind
from blocks.warehouse.evolution import altered, evolved
from blocks.warehouse.partitions import remainder
from blocks.warehouse.state import piece_of
from flows.engine.storage.store import Overtaken, Store, attempts

Attempt = Callable[[TableState, Commit], Commit | None]


class KeysAtFault(LakewardError):
    """Some staged key is NULL or repeated. Nothing was committed."""


@dataclass(frozen=True)
class Draft:
    """What a run has for one table.

    Attributes:
        planned_on: The table's latest commit when the run planned it.
        staged: Its `files`, and the partitions that they hold rows of.
        restarts: The ledger's partitions are of another kind than these, and no longer count.
        resumes: The run has `--refresh`, which ends the pause after a restore.
        checks_keys: Nobody has looked for faulty keys yet. Doing so while counting the changes saves a query.
    """

    definition: Definition
    planned_on: Commit | None
    staged: Staged
    files: Files
    afresh: bool = False
    restarts: bool = False
    resumes: bool = False
    key_range: KeyRange | None = None
    checks_keys: bool = False
    kind: Kind = "load"

    def commit(self, store: Store, loads: Sequence[Load], attempt: Attempt | None = None) -> Commit | None:
        """The commit leaves out any piece of a load that a later read has already replaced.

        `attempt` completes a commit and makes it, if that is not to replace whole partitions.
        """
        name = self.definition.table.name
        for _ in attempts(name):
            state = store.ledger.state(name)
            self._refuse_if_redefined(store, state)
            with suppress(Overtaken):
                return (attempt or partial(self._replace, store))(state, self._on_top_of(store, state, loads))
        raise AssertionError("attempts raises once it is used up")

    def stored(self, state: TableState) -> list[StoredTable]:
        return evolved(state.head.stored if state.head and not self.afresh else [], self.definition.table)

    def _refuse_if_redefined(self, store: Store, state: TableState) -> None:
        if not (head := state.head) or (self.planned_on and head.number == self.planned_on.number):
            return
        expected = [self.definition, *([self.planned_on.definition] if self.planned_on else [])]
        is_paused = head.paused and not (self.planned_on and self.planned_on.paused)
        is_retyped = not self.afresh and altered(head.stored, self.stored(state), store.warehouse.sql_type)
        if is_paused or is_retyped or _essence(head.definition) not in map(_essence, expected):
            raise LakewardError("Another run restored or redefined the table while this one was reading. Run again.")

    def _on_top_of(self, store: Store, state: TableState, loads: Sequence[Load]) -> Commit:
        table, head, number = self.definition.table, state.head, state.number + 1
        known = TableState() if self.afresh or self.restarts else state
        loads = [piece for load in loads for piece in _not_superseded(table, known, load)]
        winners = [load for load in loads if load.status == "published"]
        replaced = [load.partition_id for load in winners]
        return Commit(
            number=number,
            base=head.base if head and known is state else number,
            kind=self.kind,
            run_id=store.run_id,
            committed_at=store.now(),
            definition=self.definition,
            stored=self.stored(state),
            snapshot={} if self.afresh else None,
            replaced=replaced,
            files=self.files if replaced else {},
            partial=replaced != [partition.id for partition in self.staged.partitions] or self.staged.is_narrowed,
            key_range=self.key_range,
            first_loads=[id for id in replaced if id not in known.published] if table.first_seen else [],
            loads=loads,
            row_count=0,
            rows_written=(head.rows_written if head else 0) + sum(load.row_count or 0 for load in winners),
            paused=bool(head and head.paused and not self.resumes),
        )

    def _replace(self, store: Store, state: TableState, commit: Commit) -> Commit:
        had = state.head.row_count if state.head else 0
        kept = 0 if self.afresh else had
        added, changed, removed = self._changes(store, commit, kept)
        counts = {"added": added, "changed": changed, "removed": removed + had - kept}
        return store.commit(replace(commit, row_count=kept + added - removed, **counts), self.staged.rows)

    def _changes(self, store: Store, commit: Commit, before: int) -> tuple[int, int, int]:
        winners, sql = [load for load in commit.loads if load.status == "published"], self.staged.sql
        counts = [load.row_count for load in winners]
        may_repeat = commit.table.rows_move and len({load.as_of for load in winners}) > 1
        checks_keys = self.checks_keys and commit.table.key and commit.files
        if winners and (before or may_repeat or None in counts):
            query = sql.changes(self.staged.rows, commit)
        elif checks_keys:
            query = f"SELECT {sum(filter(None, counts))} AS added, 0 AS changed, 0 AS removed"
        else:
            return sum(filter(None, counts)), 0, 0
        faults = f"EXISTS ({sql.repeated_keys(self.staged.rows)})" if checks_keys else "FALSE"
        ((added, changed, removed, is_faulty),) = store.warehouse.query(
            f"SELECT c.*, {faults} FROM ({query}) AS c"
        ).rows
        if is_faulty:
            raise KeysAtFault("The key is NULL or repeated in some rows.")
        return int(added), int(changed), int(removed)


def _essence(definition: Definition) -> object:
    return (
        definition.source,
        definition.settings,
        definition.table.layout,
        definition.table.origin,
        definition.table.mirror,
    )


def _not_superseded(table: Table, state: TableState, load: Load) -> list[Load]:
    later = [old.partition_id for old in state.published.overlapping(load.partition_id) if old.as_of > load.as_of]
    if not later:
        return [load]
    return [
        piece_of(load, piece) for piece in remainder(table.partition(load.partition_id), map(table.partition, later))
    ]
