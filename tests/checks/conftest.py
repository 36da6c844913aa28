from dataclasses import dataclass, field
from datetime import UTC, date, datetime

import duckdb
import pytest

from blocks.warehouse.embedded import EmbeddedWarehouse
from flows.engine.checks import read_suite, run_checks
from tests.database.conftest import mariadb, mariadb_server, postgres, postgres_server, sqlite  # noqa: F401

DAY = date(2024, 3, 8)
NOW = datetime(2024, 3, 20, 6, tzinfo=UTC)


@dataclass
class Bench:
    """A real database to fill and check. It notes the queries that checks send."""

    database: object
    run: object
    queries: list = field(default_factory=list)

    @property
    def dialect(self):
        return self.database.dialect

    def query(self, sql, max_rows=None):
        self.queries.append(sql)
        return self.database.query(sql, max_rows)

    def table(self, columns, *rows):
        self.run(f"CREATE TABLE t ({columns})", *(f"INSERT INTO t VALUES ({row})" for row in rows))

    def results(self, *entries, **options):
        """Each entry is the inside of a YAML flow mapping, without the name."""
        suite = "checks:\n" + "".join(f"- {{name: c{n or ''}, {entry}}}\n" for n, entry in enumerate(entries))
        return run_checks(read_suite(suite), self, **{"day": DAY, "now": NOW, **options})

    def statuses(self, *entries, **options):
        return " ".join(result.status for result in self.results(*entries, **options))


@pytest.fixture
def duck(tmp_path):
    path = tmp_path / "checked.duckdb"

    def run(*statements):
        with duckdb.connect(path) as connection:
            for statement in statements:
                connection.execute(statement)

    return Bench(EmbeddedWarehouse(path), run)


@pytest.fixture(
    params=[
        "duck",
        "sqlite",
        pytest.param("postgres", marks=pytest.mark.server),
        pytest.param("mariadb", marks=pytest.mark.server),
    ]
)
def db(request):
    """Each engine in turn."""
    engine = request.getfixturevalue(request.param)
    return engine if isinstance(engine, Bench) else Bench(engine.block, engine.run)
