"""The user's command template, filled in for a window of days."""

import re
from datetime import date

from blocks.errors import BadInput

# Only these three are ours. Other braces belong to the shell, as in ${HOME} or awk '{print}'.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(?:(start|end)(?::([^{}]*))?|output_dir)\}")


def render(template: str, first: date, last: date, output_dir: str) -> str:
    """No value holds a character that the shell acts on, so a placeholder may stand inside or outside quotes."""

    def value(match: re.Match[str]) -> str:
        name, spelling = match.groups()
        if not name:
            return output_dir
        text = (first if name == "start" else last).strftime(spelling or "%Y-%m-%d")
        if not re.fullmatch(r"[\w./:-]+", text):
            raise BadInput(f"{match[0]} in the script's command gives {text!r}. Use letters, digits and . / : - only.")
        return text

    return _PLACEHOLDER.sub(value, template)


def takes_windows(template: str) -> bool:
    """Whether the command can report on several days at once. Refuses one that cannot be told its day."""
    names = {name for name, _ in _PLACEHOLDER.findall(template)}
    if not names & {"start", "end"}:
        raise BadInput("The script's command needs {start}, and usually {end}, to be told which days to report on.")
    render(template, date.max, date.max, "")
    return names >= {"start", "end"}
