"""Make Prefect quick and quiet in a process that is ours. A program that imports a flow is left alone."""

import gc
import logging
import os
import warnings

from flows.engine.runtime.lazy_routes import import_prefect


def tune() -> None:
    """Call before Prefect is imported. It imports it."""
    # Registering Block types imports every installed Prefect collection; saving a Block registers its own type.
    os.environ.setdefault("PREFECT_API_BLOCKS_REGISTER_ON_START", "false")
    os.environ.setdefault("PREFECT_MEMOIZE_BLOCK_AUTO_REGISTRATION", "false")
    # `migrate` migrates instead.
    os.environ["PREFECT_API_DATABASE_MIGRATE_ON_START"] = "false"
    import_prefect()


def collect_less() -> None:
    """For a process that exists for one run: stop the garbage collector from walking through all of Prefect."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    gc.enable()


def quieten(*, verbose: bool) -> None:
    """Filter what the terminal shows. Prefect's own log is written by another handler, and keeps everything."""
    for handler in logging.getLogger().handlers:
        handler.addFilter(_worth_showing)
        if not verbose:
            handler.addFilter(lambda record: record.levelno > logging.INFO)


async def migrate() -> None:
    """Have Prefect's own database ready, if there is no server."""
    import prefect
    from filelock import FileLock
    from prefect.server.database.dependencies import provide_database_interface
    from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL, PREFECT_API_URL, PREFECT_HOME

    if PREFECT_API_URL.value():
        return
    home = PREFECT_HOME.value()
    stamp, database = home / "lakeward-migrated", home / "prefect.db"
    # Done here, under a lock: in the flow, a first migration can pass Prefect's 30 s limit, or race another run's.
    with FileLock(home / "lakeward-migrating.lock"):

        def state() -> str:
            is_default = str(database) in PREFECT_API_DATABASE_CONNECTION_URL.value() and database.exists()
            return f"{prefect.__version__} {database.stat().st_ino}" if is_default else ""

        if not state() or not stamp.exists() or stamp.read_text() != state():
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Skipped unsupported reflection")
                await provide_database_interface().create_db()
            stamp.write_text(state())


def _worth_showing(record: logging.LogRecord) -> bool:
    """The terminal gets the report itself, and can do without Prefect's bookkeeping. The UI keeps both."""
    if record.exc_info and record.exc_info[1] and server_trouble(record.exc_info[1]):
        return False
    is_bookkeeping = record.module == "engine" and (
        record.levelno <= logging.INFO or str(record.msg).startswith("Finished in state")
    )
    return not (is_bookkeeping or getattr(record, "is_report", False))


def server_trouble(error: object) -> str | None:
    """What to tell the user, if `error` means that Prefect's server is gone."""
    import httpx
    from prefect.settings import PREFECT_API_URL

    while isinstance(error, BaseException):
        if isinstance(error, httpx.TransportError) and PREFECT_API_URL.value():
            return (
                f"Prefect's server at {PREFECT_API_URL.value()} does not answer. Start it, or unset PREFECT_API_URL, "
                "and run again: what was fetched is kept."
            )
        error = error.__cause__ or error.__context__
    return None
