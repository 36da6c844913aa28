"""10,000 names against dumps of 2M authors and 5M works, beside `gzip -dc` on the same files."""

from pathlib import Path

import duckdb

from benchmarks import dumps_data, harness


def verify(folder: Path, names: int) -> None:
    with duckdb.connect(folder / "data" / "warehouse.duckdb", read_only=True) as warehouse:
        ((accepted, counted, loaded),) = warehouse.execute(
            "SELECT (SELECT COUNT(*) FROM author_matches WHERE verdict = 'accepted'),"
            " (SELECT SUM(work_count) FROM authors), (SELECT COUNT(*) FROM works)"
        ).fetchall()
    # A made-up name can be a title, such as "Sir", or a company's word.
    if accepted < 0.99 * names or counted != loaded:
        raise SystemExit(f"{accepted} of {names} names were accepted, and {loaded} of their {counted} works loaded.")
    print(f"{accepted:,} of {names:,} names were accepted, with {loaded:,} works.")


def main() -> None:
    settings = harness.options(__doc__)
    authors, works, names = (int(count * settings.scale) for count in (2_000_000, 5_000_000, 10_000))
    # Kept between runs, as making them takes minutes.
    dumps = harness.TOOLS / f"dumps-{authors}"
    if not (dumps / "names.txt").exists():
        dumps_data.write(dumps, authors, works, names)
    inflate = ["sh", "-c", 'gzip -dc "$@" > /dev/null', "sh", *sorted(dumps.glob("*.gz"))]
    ours = harness.lakeward("favorite_authors", "--file", dumps / "names.txt", "--dumps", dumps)
    harness.race(
        f"{names:,} names against {authors:,} authors and {works:,} works",
        [
            harness.Contender("gzip -dc", inflate),
            harness.Contender("Lakeward", ours, result=lambda folder: verify(folder, names)),
        ],
        settings,
    )


if __name__ == "__main__":
    main()
