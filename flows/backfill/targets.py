"""The pipelines that a backfill can run, and how each takes a range."""

import inspect
import json
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo

from prefect.exceptions import ParameterTypeError

from blocks.database import Database
from blocks.errors import BadInput
from blocks.variables import words
from flows.engine.run import Run

_SET_BY_THE_BACKFILL = ("start", "end", "dry_run", "refresh", "rebuild", "demo")


class Target:
    """A pipeline with its parameters."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.flow = getattr(import_module(f"flows.{name}.flow"), name)
        self.parameters: dict[str, Any] = {}
        self.zone: tzinfo = UTC
        self._types = {p.name: str(p.annotation) for p in inspect.signature(self.flow.fn).parameters.values()}
        self.has_range = "start" in self._types
        self._takes_instants = "datetime.datetime" in self._types.get("start", "")
        # One run has one cap on credits, and so the whole backfill has.
        self.is_one_purchase = "max_credits" in self._types

    async def configure(
        self, run: Run, deployed: Mapping[str, Any], given: Mapping[str, Any], *, rebuild: bool
    ) -> None:
        """The deployment's parameters, then the user's, then the backfill's own storage."""
        for name in given:
            if name not in self._types or name in _SET_BY_THE_BACKFILL:
                offered = ", ".join(name for name in self._types if name not in _SET_BY_THE_BACKFILL)
                raise BadInput(f"{name!r} is not a parameter to pass to {self.name}. It takes {offered}.")
        inherited = {name: value for name, value in deployed.items() if name not in _SET_BY_THE_BACKFILL}
        try:
            typed = {name: self._typed(name, value) for name, value in given.items()}
            self.parameters = self.flow.validate_parameters({**inherited, **typed, **run.options.storage()})
        except (ParameterTypeError, ValueError) as error:
            raise BadInput(f"The parameters for {self.name} are not usable: {error}") from None
        if self._takes_instants and not (run.options.demo or rebuild):
            self.zone = ZoneInfo((await run.block(Database, self.parameters.get("database"))).time_zone)

    def _typed(self, name: str, value: Any) -> Any:
        """From the command line every value is text."""
        if isinstance(value, str) and ("list[" in self._types[name] or "dict[" in self._types[name]):
            return words(value) if "list[" in self._types[name] else json.loads(value)
        return value

    def over(self, first: date | None, last: date | None) -> dict[str, Any]:
        """The parameters of a run from the first day to the last, both included."""
        bounds: dict[str, date | None] = {"start": first, "end": last}
        if self._takes_instants:
            bounds["end"] = last and last + timedelta(days=1)
            bounds = {name: day and datetime.combine(day, time(), self.zone) for name, day in bounds.items()}
        return {**self.parameters, **{name: bound for name, bound in bounds.items() if bound}}
