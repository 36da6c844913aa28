"""Where a Block's settings come from: the environment, else the saved Block, else the defaults."""

import json
import os
from typing import Any, ClassVar, Self

from prefect.blocks.core import Block
from prefect.exceptions import ObjectNotFound
from pydantic.v1 import ValidationError

from blocks.errors import BadInput, MissingBlock
from blocks.prefect_api import prefect_client


def environment_name(*parts: str) -> str:
    return "_".join(("LAKEWARD", *parts)).upper().replace("-", "_")


class Configured(Block):
    """A Block that works unsaved, and whose fields the environment can override."""

    default_name: ClassVar[str]

    @classmethod
    async def resolve(cls, name: str | None = None) -> Self:
        """The Block called `name`, which must exist; with no name, the default one, which need not."""
        block_name = name or cls.default_name
        saved, overrides = await cls.saved(block_name), cls.overrides(block_name)
        if saved is None and not overrides and block_name != cls.default_name:
            raise MissingBlock(
                f"There is no {cls.get_block_type_name()} Block named {block_name!r}. "
                "Save it in the Prefect UI, or see the names with `prefect block ls`."
            )
        try:
            return cls(**{**(saved or {}), **overrides})
        except ValidationError as error:
            faults = [(str(fault["loc"][0]), fault["msg"]) for fault in error.errors()]
            advice = [
                message
                if field == "__root__"
                else f"{field}: {message} (set it in the Block or as {environment_name(block_name, field)})"
                for field, message in faults
            ]
            raise BadInput(f"The Block {block_name!r} is not usable: {'; '.join(advice)}.") from None

    @classmethod
    async def saved(cls, name: str) -> dict[str, Any] | None:
        """The fields of the Block called `name`, or None if there is none."""
        try:
            document = await prefect_client().read_block_document_by_name(name, cls.get_block_type_slug())
        except ObjectNotFound:
            return None
        return dict(document.data)

    @classmethod
    def overrides(cls, name: str) -> dict[str, Any]:
        """The fields of the Block called `name` that the environment sets."""
        overrides = {}
        for field in cls.__fields__.values():
            variable = environment_name(name, field.name)
            if value := os.environ.get(variable):
                try:
                    overrides[field.name] = json.loads(value) if field.is_complex() else value
                except ValueError:
                    raise BadInput(f"{variable} must hold JSON.") from None
        return overrides
