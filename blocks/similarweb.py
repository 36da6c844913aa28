"""The `similarweb` Block: the API's addresses, and what its replies mean."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, ClassVar, Literal, NamedTuple

import msgspec
from pydantic.v1 import Field, SecretStr, validator

from blocks.api_client import ApiBlock, ApiClient, Reply
from blocks.errors import BadInput, Fatal, LakewardError, Transient
from blocks.redaction import protect, redact

WORLD = "ww"

_V1_FAMILIES = {
    "desktop": ("v1", "traffic-and-engagement"),
    "total": ("v1", "total-traffic-and-engagement"),
    "mobile_web": ("v2", "mobile-web"),
}
_V1_UNIQUE_VISITORS = {
    "desktop": ["desktop_unique_visitors"],
    "mobile_web": ["mobileweb_unique_visitors"],
    # v1 has no total. v5's is the sum of these two.
    "total": ["desktop_unique_visitors", "mobileweb_unique_visitors"],
}
_BAD_KEY = re.compile(r"invalid (api|user).?key|key (is )?(invalid|not valid|inactive|missing)", re.IGNORECASE)
_TOO_FAST = re.compile(r"too many requests|rate.?limit", re.IGNORECASE)
_NO_CREDITS = re.compile(r"\bcredits?\b|\bquota\b|\bhits\b", re.IGNORECASE)
_KEY_CURE = "Check the Block's api_key, and that the key is switched on in your Similarweb account."
_CURES = {
    "101": "Choose months that your plan covers.",
    "102": "Choose another granularity for this metric.",
    "103": "Leave the country out, or add it to your plan.",
}


class Series(NamedTuple):
    """What one request cannot vary."""

    domain: str
    country: str
    device: str
    granularity: str
    main_domain_only: bool


@dataclass(frozen=True)
class Call:
    """One paid GET, without the key."""

    path: str
    params: dict[str, str]
    metrics: Sequence[str]


@dataclass(frozen=True)
class Account:
    """The credits left, and by device the first and last month that can be bought."""

    balance: int | None
    months: dict[str, tuple[date, date]]


class Similarweb(ApiBlock):
    """A Similarweb subscription."""

    _block_type_name = "Lakeward Similarweb"
    _block_type_slug = "lakeward-similarweb"
    default_name: ClassVar[str] = "similarweb"

    url: str = Field("https://api.similarweb.com", description="The API's base address.")
    api_key: SecretStr | None = Field(None, description="The account's API key.")
    api_version: Literal["v5", "v1"] = Field("v5", description="v1 is the older API, with one metric in a request.")
    credits_per_figure: float = Field(1, gt=0, description="What your plan charges for one metric in one period.")
    requests_per_second: float | None = Field(
        9, ge=0, description="The pace of requests. Similarweb allows 10; 0 switches pacing off."
    )
    concurrency: int = Field(8, ge=1, le=256, description="Requests in flight at once.")

    @validator("api_version", pre=True)
    def _any_spelling(cls, version: object) -> str:
        return "v" + str(version).strip().lower().removeprefix("v")

    def calls(self, series: Series, metrics: Sequence[str], first: date, last: date) -> list[Call]:
        """What buys these figures. Where two calls name one metric, their figures add up."""
        # Every parameter is sent, because the public documents disagree about the defaults.
        params = {
            "start_date": f"{first:%Y-%m}",
            "end_date": f"{last:%Y-%m}",
            "country": series.country,
            "granularity": series.granularity,
            "main_domain_only": str(series.main_domain_only).lower(),
            "mtd": "false",
            "format": "json",
        }
        if self.api_version == "v5":
            params |= {"domain": series.domain, "web_source": series.device, "metrics": ",".join(metrics)}
            return [Call("/v5/website-analysis/websites/traffic-and-engagement", params, metrics)]
        params |= {"country": "world" if series.country == WORLD else series.country, "show_verified": "false"}
        return [Call(path, params, [metric]) for metric in metrics for path in _v1_paths(series, metric)]


def _v1_paths(series: Series, metric: str) -> list[str]:
    if metric == "unique_visitors":
        return [f"/v1/website/{series.domain}/unique-visitors/{name}" for name in _V1_UNIQUE_VISITORS[series.device]]
    version, family = _V1_FAMILIES[series.device]
    return [f"/{version}/website/{series.domain}/{family}/{metric.replace('_', '-')}"]


class SimilarwebClient(ApiClient):
    def __init__(self, block: Similarweb) -> None:
        self._key = block.api_key.get_secret_value().strip() if block.api_key else ""
        if not re.fullmatch(r"[!-~]+", self._key):
            raise BadInput(
                f"The Similarweb API key {'has spaces or unusual characters in it' if self._key else 'is not set'}. "
                "Save it in the `similarweb` Block or as LAKEWARD_SIMILARWEB_API_KEY, or try --demo."
            )
        protect(self._key)
        self._key_in_query = block.api_version == "v1"
        super().__init__("Similarweb", block, headers={} if self._key_in_query else {"api-key": self._key})

    async def account(self) -> Account:
        """This call is free."""
        return await self.call("/capabilities", _account, params={"api_key": self._key})

    async def buy(self, call: Call, before_attempt: Callable[[], None], on_reply: Callable[[Reply], None]) -> bytes:
        """The body of a reply with figures or with "no data", less the key, which replies may echo."""

        async def announce(_: object) -> None:
            before_attempt()

        def read(reply: Reply) -> bytes:
            on_reply(reply)
            classify(reply)
            return redact(reply.body.decode()).encode()

        params = {**call.params, "api_key": self._key} if self._key_in_query else call.params
        return await self.call(call.path, read, params=params, before_attempt=announce)


def _document(reply: Reply) -> tuple[dict[str, Any], dict[str, Any]]:
    """The body and its `meta`, each empty unless it is a JSON object."""
    try:
        document = msgspec.json.decode(reply.body, type=dict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}, {}
    return document, meta if isinstance(meta := document.get("meta"), dict) else {}


def _is_error(meta: dict[str, Any]) -> bool:
    return bool(meta.get("error_code")) or str(meta.get("status")).lower() == "error"


def says_no_data(meta: dict[str, Any]) -> bool:
    message = str(meta.get("error_message") or "")
    return "data not found" in message.lower() or (str(meta.get("error_code")) == "401" and not message)


def classify(reply: Reply) -> None:
    """Raise unless the reply has figures or says "no data"."""
    document, meta = _document(reply)
    if says_no_data(meta):
        return
    _raise_for_refusal(reply, document, meta)
    if "data" not in document and not any(isinstance(value, list) for value in document.values()):
        raise LakewardError(f"Similarweb's reply has no figures in it {reply.excerpt()}. Check the Block's url.")


def _raise_for_refusal(reply: Reply, document: dict[str, Any], meta: dict[str, Any]) -> None:
    """The body decides first: the same refusal is reported under several statuses, and 401 has two meanings."""
    if reply.status < 300 and document and not _is_error(meta):
        return
    stated = meta.get("error_message")
    message = " ".join(redact(str(stated)).split())[:300].rstrip(".") if stated else reply.excerpt()[1:-1]
    said = f"HTTP {reply.status}: {message}" if message else f"HTTP {reply.status}"
    if cure := _CURES.get(str(meta.get("error_code"))):
        raise LakewardError(f"Similarweb refuses the request ({said}). {cure}")
    if _BAD_KEY.search(message):
        raise Fatal(f"Similarweb refuses the API key ({said}). {_KEY_CURE}")
    if reply.status == 429 or _TOO_FAST.search(message):
        raise Transient(said, reply.retry_after())
    if reply.status == 402 or (reply.status < 500 and _NO_CREDITS.search(message)):
        raise Fatal(f"The Similarweb account is out of credits ({said}). Add credits and run again.")
    if reply.status in (401, 403):
        raise Fatal(f"Similarweb refuses the account ({said}). It may be out of credits. {_KEY_CURE}")
    if reply.status == 408 or reply.status >= 500 or (reply.status < 300 and not document):
        raise Transient(said, reply.retry_after())
    retired = " This address may have been retired: check the Block's api_version." * (reply.status in (404, 410))
    raise LakewardError(f"Similarweb refuses the request ({said}).{retired}")


def credits_charged(reply: Reply) -> float | None:
    """What the reply cost, or None if it may have cost its full price."""
    _, meta = _document(reply)
    stated = meta.get("data_credits_charged", meta.get("sw_coins"))
    if isinstance(stated, int | float) and stated >= 0:
        return stated
    return 0 if 400 <= reply.status < 500 or (reply.status < 400 and _is_error(meta)) else None


def _account(reply: Reply) -> Account:
    document, meta = _document(reply)
    _raise_for_refusal(reply, document, meta)
    months = {}
    for device, section in (("desktop", "web_desktop_data"), ("mobile_web", "web_mobile_data")):
        try:
            interval = document[section]["snapshot_interval"]
            first, last = (date.fromisoformat(interval[end][:7] + "-01") for end in ("start_date", "end_date"))
        except (KeyError, TypeError, ValueError):
            continue
        months[device] = (first, last)
    if months:
        months["total"] = (max(first for first, _ in months.values()), min(last for _, last in months.values()))
    balance = document.get("remaining_hits")
    return Account(int(balance) if isinstance(balance, int | float) else None, months)
