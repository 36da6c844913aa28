"""Keep secrets out of messages and logs."""

import logging
from urllib.parse import quote, quote_plus

_secrets: set[str] = set()
_make_record = logging.getLogRecordFactory()


def protect(secret: str) -> None:
    """From now on, mask `secret` in `redact` and in every log record of this process."""
    if secret:
        _secrets.update((secret, quote(secret, safe=""), quote_plus(secret)))
        logging.setLogRecordFactory(_redacted_record)


def redact(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _redacted_record(*args: object, **kwargs: object) -> logging.LogRecord:
    # A factory, not a filter: libraries such as httpx log whole URLs through loggers that we do not own.
    record = _make_record(*args, **kwargs)
    message = record.getMessage()
    if (masked := redact(message)) != message:
        record.msg, record.args = masked, ()
    return record
