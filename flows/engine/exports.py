"""Lake files with fixed names, kept equal to what is published."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from blocks.errors import LakewardError
from flows.engine.outcomes import explain
from flows.engine.run import Run


@dataclass(frozen=True, slots=True)
class Export:
    """A file that should exist. `changed_at` is when its rows were published: a load's `recorded_at`."""

    name: str
    changed_at: datetime
    write: Callable[[Path], object]


def export(
    run: Run, folder: str, exports: Callable[[], Iterable[Export]], *, replaces: Callable[[str], bool] | None = None
) -> None:
    """Write, atomically, those files under `folder` that are missing or older than their rows.

    `exports` is called under a lock, and should read the ledger or the table then, so that a slower run cannot
    put older rows over a quicker one's. Other files in the folder for which `replaces` is true are deleted.
    """
    if run.options.dry_run:
        return
    with run.lake.lock("exports"):
        existing = run.lake.list(folder)
        for file in exports():
            written_at = existing.pop(file.name, 0)
            if written_at < file.changed_at.timestamp() or file.changed_at >= run.started_at:
                try:
                    with run.lake.writing(file.name) as path:
                        file.write(path)
                except (LakewardError, OSError) as error:
                    run.report.fail(
                        f"{file.name} was not written: {explain(error)} Run again, with --refresh if files are gone."
                    )
        if replaces:
            run.lake.delete(filter(replaces, existing))
