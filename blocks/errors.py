"""The errors that users see. Each message names the cause and the next step, and needs no traceback.

LakewardError       one request, partition or table failed; the others go on (exit status 1)
├── BadInput        an argument, file or setting is wrong (exit status 2)
│   └── MissingBlock
├── Fatal           no further request can succeed, so the rest are not tried
└── Transient       worth another attempt
"""


class LakewardError(Exception):
    """Something failed in a way that the message explains."""


class BadInput(LakewardError):
    """An argument, file or setting is wrong."""


class MissingBlock(BadInput):
    """A Block that was named is not saved."""


class Fatal(LakewardError):
    """The service is unreachable, or refuses the account."""


class Transient(LakewardError):
    """A fault that may pass."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after
