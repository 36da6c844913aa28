"""Find authors in Open Library, then load the works of those accepted."""

from datetime import timedelta

from blocks.errors import BadInput
from blocks.open_library import OpenLibrary
from blocks.variables import FAVORITE_AUTHORS
from flows.engine.pipeline import pipeline
from flows.engine.run import Run
from flows.engine.sync import sync
from flows.favorite_authors.exports import export_authors, export_works
from flows.favorite_authors.findings import accepted, log_verdicts, read_matches, report_findings
from flows.favorite_authors.matches import AUTHORS_VIEW, matches_source, tidy_requests
from flows.favorite_authors.works import works_source


@pipeline
async def favorite_authors(
    run: Run,
    names: list[str] | None = None,
    *,
    threshold: float = 96,
    expression: str = (
        "{key: key, name: name, birth_date: birth_date, work_count: work_count, top_work: top_work, "
        "requested_author: requested_author}"
    ),
    max_works: int | None = None,
    max_age_hours: float = 20,
    open_library: str | None = None,
) -> None:
    """Find authors in Open Library and load all their works.

    Args:
        names: Names, or keys such as OL23919A. With none, the Variable `favorite_authors`.
        threshold: The score from 0 to 100 that accepts a record. Above 95, only the same name does.
        expression: The JMESPath expression that reduces an accepted record for `valid_authors/KEY.json`.
        max_works: Load at most this many works of each author.
        max_age_hours: Ask again about what was fetched longer ago than this.
        open_library: The name of the Open Library Block, if not `open-library`.
    """
    if not 0 <= threshold <= 100:
        raise BadInput(f"The threshold is a score from 0 to 100, not {threshold:g}.")
    if max_works is not None and max_works < 1:
        raise BadInput("--max-works must be at least 1. Leave it out to load all works.")
    if not 0 <= max_age_hours <= 1e6:
        raise BadInput("--max-age-hours must be from 0 to 1000000.")
    requests = tidy_requests(names or await run.variable(FAVORITE_AUTHORS))
    client = await run.connect((await _open_library(run, open_library)).client())
    max_age = timedelta(hours=max_age_hours)

    searches = await sync(run, matches_source(client, requests, threshold, expression, max_age))
    with run.warehouse.session():
        matches = read_matches(run, requests)
        if any(outcome.load for outcome in searches) and not run.options.dry_run:
            run.warehouse.replace_view("authors", AUTHORS_VIEW)
    if any(outcome.load for outcome in searches):
        export_authors(run)
    log_verdicts(run, matches, searches)

    keys = list(dict.fromkeys(match.author_key for match in accepted(matches)))
    listings = []
    if keys:
        listings = await sync(run, works_source(client, keys, max_works, max_age, allow_loss=run.options.allow_empty))
        export_works(run, keys)
    if run.options.dry_run and any(outcome.status == "due" for outcome in searches):
        run.report.note("Each author that these searches find will take one more request for every 1,000 works.")
    report_findings(run, matches, searches, listings)


async def _open_library(run: Run, name: str | None) -> OpenLibrary:
    if not run.options.demo:
        return await run.block(OpenLibrary, name)
    from flows.demo.open_library import OpenLibraryStandIn
    from flows.demo.sample_catalogue import sample_catalogue
    from flows.demo.server import serve

    url = run.exits.enter_context(serve(OpenLibraryStandIn(sample_catalogue()).app()))
    return OpenLibrary(url=url, requests_per_second=0)
