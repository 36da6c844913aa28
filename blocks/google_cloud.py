"""Google Cloud clients, configured by prefect-gcp's Blocks. Only a cloud lake or warehouse imports this module."""

import asyncio
import contextvars
import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound
from requests.adapters import HTTPAdapter

from blocks.errors import BadInput, MissingBlock
from blocks.redaction import protect

CONNECTIONS = 16
SIGN_IN = (
    "Name a GCP Credentials Block that holds a service account key, "
    "or sign in with `gcloud auth application-default login`."
)


def saved_fields(block_type: str, name: str) -> dict[str, Any]:
    """A saved Block's fields. Loading the Block itself would look for credentials before any are needed."""

    async def read() -> dict[str, Any]:
        async with get_client() as client:
            return dict((await client.read_block_document_by_name(name, block_type)).data)

    try:
        # In a thread of its own, as the caller may or may not be inside an event loop.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, lambda: asyncio.run(read())).result()
    except ObjectNotFound:
        raise MissingBlock(
            f"There is no {block_type} Block named {name!r}. Save it in the Prefect UI, "
            "or see the names with `prefect block ls`."
        ) from None


def saved_credentials(name: str | None) -> dict[str, Any]:
    return saved_fields("gcp-credentials", name) if name else {}


def cached_client(kind: Any, emulator_variable: str, credentials: Mapping[str, Any], project: str | None = None) -> Any:
    """The process's one client of class `kind` for a GcpCredentials Block's fields. No fields means ambient ones."""
    return _client(kind, os.environ.get(emulator_variable), json.dumps(credentials, sort_keys=True), project)


@cache
def _client(kind: Any, emulator: str | None, credentials: str, project: str | None) -> Any:
    fields = json.loads(credentials)
    if emulator:
        # A real token must never travel to an emulator.
        project = project or fields.get("project") or "emulated"
        client = kind(project=project, credentials=AnonymousCredentials(), client_options={"api_endpoint": emulator})
    else:
        signed_in, own_project = _sign_in(fields)
        # GCS needs no project. Given none, BigQuery's client would look for ambient credentials again.
        client = kind(project=project or own_project or "no-project-given", credentials=signed_in)
    for scheme in ("http://", "https://"):
        client._http.mount(scheme, HTTPAdapter(pool_maxsize=CONNECTIONS))
    return client


def _sign_in(fields: Mapping[str, Any]) -> tuple[Any, str | None]:
    from prefect_gcp import GcpCredentials

    if isinstance(key := fields.get("service_account_info"), dict):
        protect(key.get("private_key", ""))
    try:
        block = GcpCredentials(**{name: value for name, value in fields.items() if name in GcpCredentials.__fields__})
        return block.get_credentials_from_service_account(), block.project
    except (GoogleAuthError, ValueError, OSError) as error:
        cause = " ".join(str(error).split())[:200]
        raise BadInput(f"There are no usable Google credentials ({cause}). {SIGN_IN}") from None
