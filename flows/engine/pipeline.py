"""Turn `async def name(run, ...)` into a Prefect flow with the common parameters, a report and alerts."""

import dataclasses
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

from prefect import Flow, flow, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.context import FlowRunContext
from prefect.states import Failed, State

from blocks.errors import BadInput, LakewardError
from blocks.shared_limit import started_by_worker
from flows.engine.alerts import send_alerts
from flows.engine.local_prefect import collect_less
from flows.engine.options import Options, StorageOptions
from flows.engine.outcomes import explain
from flows.engine.report import Report, RunFailed, plain
from flows.engine.run import open_run

Body = Callable[..., Awaitable[None]]


def pipeline(body: Body) -> Flow:
    """For a flow that syncs. Its docstring ends with an `Args:` section, which the UI and `--help` show."""
    return _as_flow(body, Options)


def operation(body: Body) -> Flow:
    """For a flow that uses the lake and the warehouse but syncs nothing itself."""
    return _as_flow(body, StorageOptions)


def _as_flow(body: Body, options_type: type[StorageOptions]) -> Flow:
    name, common = body.__name__.replace("_", "-"), dataclasses.fields(options_type)
    hints = {**get_type_hints(body), **get_type_hints(options_type)}
    # Prefect's parameter validation knows no keyword-only parameters; the `*` serves the command line.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    own = [p.replace(kind=kind, annotation=hints[p.name]) for p in inspect.signature(body).parameters.values()][1:]
    shared = [inspect.Parameter(f.name, kind, default=f.default, annotation=hints[f.name]) for f in common]
    signature = inspect.Signature([*own, *shared])

    async def run_flow(*args: Any, **kwargs: Any) -> Report | State:
        arguments = signature.bind(*args, **kwargs).arguments
        options = Options(**{f.name: arguments.pop(f.name) for f in common if f.name in arguments})
        return await _reported(name, options, lambda run: body(run, **arguments))

    docstring = inspect.getdoc(body) or name
    described = "".join(f"\n    {f.name}: {f.metadata['description']}" for f in common)
    run_flow.__doc__ = docstring + ("" if "\nArgs:" in docstring else "\n\nArgs:") + described
    run_flow.__name__, run_flow.__qualname__, run_flow.__module__ = body.__name__, body.__qualname__, body.__module__
    run_flow.__annotations__ = {p.name: p.annotation for p in signature.parameters.values()}
    run_flow.__signature__ = signature  # type: ignore[attr-defined]
    subject = next((p.name for p in list(inspect.signature(body).parameters.values())[1:] if p.kind == kind), None)
    description = docstring.partition("\nArgs:")[0].strip()
    return flow(run_flow, name=name, description=description, flow_run_name=lambda: _run_name(name, subject))


async def call(subflow: Flow, **parameters: Any) -> Report:
    """Run one of these flows, and return its report whether it failed or not."""
    state = await subflow(**parameters, return_state=True)
    try:
        report: Report = await state.result(fetch=True)
    except RunFailed as failure:
        return failure.report
    return report


def _run_name(name: str, positional: str | None) -> str:
    """What the run is about: its positional parameter and its range, else its scheduled time."""
    context = FlowRunContext.get()
    subject = context.parameters.get(positional)
    if isinstance(subject, list) and subject:
        subject = f"{subject[0]} +{len(subject) - 1}" if len(subject) > 1 else subject[0]
    span = " to ".join(str(context.parameters[end]) for end in ("start", "end") if context.parameters.get(end))
    when = span or f"{context.flow_run.expected_start_time:%Y-%m-%d %H:%M}"
    # Prefect formats this text once more, so braces must go.
    return plain(f"{str(subject or name)[:60]} {when}").replace("{", "(").replace("}", ")")


async def _reported(name: str, options: Options, body: Body) -> Report | State:
    report = Report(name)
    if started_by_worker():
        collect_less()
    try:
        async with open_run(options, report) as run:
            await body(run)
            if options.demo:
                report.note("This is made-up sample data from a local stand-in.")
            if options.dry_run:
                report.note("This was a dry run: nothing was changed.")
            if usage := run.warehouse.usage():
                report.note(usage)
    except (LakewardError, OSError) as error:
        report.fail(explain(error))
        report.is_bad_input = isinstance(error, BadInput)
    except Exception as error:
        report.fail(explain(error))
        await send_alerts(report)
        raise
    if not (options.dry_run or options.demo):
        await send_alerts(report)
    get_run_logger().info("%s", report.as_text(), extra={"is_report": True})
    await create_markdown_artifact(report.as_markdown(), key=f"{name}-report", description=f"What {name} did")
    if report.problems:
        # Returned, not raised: Prefect would log a traceback.
        failure = RunFailed(report)
        return Failed(message=str(failure), data=failure)
    return report
