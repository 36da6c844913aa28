"""Reduce a person's name to what identifies them, whichever way it was written."""

import html
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from anyascii import anyascii

_TITLES = frozenset(
    "sir dame dr doctor mr mrs ms miss mme madame mlle rev reverend revd prof professor hon lord lady capt captain "
    "col colonel lieut lt gen maj fr".split()
)
# These follow a comma in catalogues, but can be names or initials anywhere else.
_AFTER_A_COMMA = _TITLES | frozenset(
    "baron baroness bart count countess viscount saint bishop pseud author editor eds translator illustrator".split()
)
_DEGREES = re.compile(r"(?<=[\w.]{2})[ ,]+(?:Ph\.? ?D|LL\.? ?D|D\.D|M\.D|F\.R\.S|Esq|[OMC]BE)\.?$")
_GENERATIONS = {
    "jr": "jr", "junior": "jr", "fils": "jr", "younger": "jr",
    "sr": "sr", "senior": "sr", "pere": "sr", "elder": "sr",
    "ii": "ii", "iii": "iii", "iv": "iv",
}  # fmt: skip
_NOT_A_PERSON = re.compile(
    r"\b(?:summary|summaries|study guide|analysis of|workbook|fan club|publish\w+|publications?|editions|verlag|"
    r"press|books|company|co|inc|ltd|llc|gmbh|corp|corporation|firm|sons|brothers|bros|staff|estate|institut\w*|"
    r"universit\w+|college|school|academy|museum|library|society|association|foundation|conference|congress|"
    r"symposium|committee|collection|trust|cent(?:er|re)|studios?|group|memorial)\b"
)
_SEVERAL = re.compile(r"\S\s*[&;/+]\s*\w|\s(?:and|with|und|et)\s+\w", re.IGNORECASE)
_BRACKETED = re.compile(r"\(([^()]*)\)?")
_DATES = re.compile(
    r"(?:\b(?:b|d|fl|ca?|circa|born|died|active|approximately)\.? ?)*-?\d{3,4}\??(?: or \d+)?(?: ?[-–—])?"
    r"|\b\d+th cent\w*\.?"
)


@dataclass(frozen=True, slots=True)
class Name:
    """A name with the given names first.

    Attributes:
        text: As it was spelt, without titles, dates and notes.
        words: Folded; each initial is a word.
        spelt_out: The same with a catalogue's expansion of the initials: "Waite, J. M. (John Musgrave)".
        short_words: Those that are plainly words though they could be initials run together: "Ed", "Jo".
        halves: The words on either side of a comma, which may be two people.
    """

    text: str
    words: tuple[str, ...]
    generation: str | None
    spelt_out: tuple[str, ...] | None
    short_words: frozenset[str]
    halves: tuple[tuple[str, ...], ...]
    is_organisation: bool
    is_several: bool

    @property
    def joined(self) -> str:
        """Equal for two spellings of one name."""
        return "".join(self.words)


@lru_cache(maxsize=4096)
def read_name(written: str) -> Name:
    text = " ".join(unicodedata.normalize("NFKC", html.unescape(written)).split())
    is_organisation = bool(_NOT_A_PERSON.search(" ".join(fold(text))))
    notes = _BRACKETED.findall(text)
    text = _DEGREES.sub("", _DATES.sub(" ", _BRACKETED.sub(" ", text)).strip(" ,"))
    parts, generation = [], None
    for position, part in enumerate(text.split(",")):
        pieces = part.replace(".", ". ").split()
        if position and all(word in _AFTER_A_COMMA for word in fold(part)):
            continue
        if pieces and (last := _GENERATIONS.get("".join(fold(pieces[-1])))) and _is_generation(pieces, position):
            generation, part = last, re.sub(r"(?i)(\bthe )?\w+\W*$", "", part)
        if part := _without_titles(part):
            parts.append(part)
    text = " ".join([*parts[1:], *parts[:1]])
    words = _words(text)
    return Name(
        text,
        words,
        generation,
        _spelt_out(words, notes),
        frozenset(word.lower() for word in re.findall(r"\b(?=\w*[AEIOUYaeiouy])[A-Z][a-z]{1,3}\b", text)),
        tuple(map(_words, parts)) if len(parts) > 1 else (),
        is_organisation,
        bool(_SEVERAL.search(text)),
    )


def _is_generation(pieces: list[str], position: int) -> bool:
    # "Ruth Elder" has a surname; "Pliny the Elder" and "Dumas, père" have not.
    needs_article = pieces[-1].lower().strip(".") in ("elder", "younger", "senior", "junior")
    if needs_article and not position:
        return len(pieces) > 2 and (pieces[-2].lower() == "the" or pieces[-1].lower() in ("senior", "junior"))
    return len(pieces) > 1 or (position > 0 and pieces[0] != "JR")


def _without_titles(part: str) -> str:
    while (title := re.match(r"\s*(\w+)(?:\.\s*|\s+)(?=\S)", part)) and title[1].lower() in _TITLES:
        if title[1].isupper() and not part.isupper():
            break  # Initials, as in "MR James".
        part = part[title.end() :]
    return re.sub(r"(?i)\s+dr\.?\s*$", "", part).strip()


def _words(text: str) -> tuple[str, ...]:
    words: list[str] = []
    capitals = () if text.isupper() else re.findall(r"\b[A-Z]{2,3}\b(?=\W+\w)", text)
    for word in fold(text):
        is_initials = word.upper() in capitals or re.fullmatch(r"(?!ng|st|mc)[b-df-hj-np-tv-xz]{2,4}", word)
        words.extend(word if is_initials else [word])
    return tuple(words)


def _spelt_out(words: tuple[str, ...], notes: list[str]) -> tuple[str, ...] | None:
    for given in map(_words, notes):
        if 0 < len(given) < len(words) and all(full.startswith(w) for full, w in zip(given, words, strict=False)):
            return (*given, *words[len(given) :])
    return None


def fold_lines(texts: Sequence[str]) -> list[str]:
    """Texts that split into the words that `fold` gives. Most are ASCII, and those are done all at once."""
    plain = [text if text.isascii() and "&" not in text else "" for text in texts]
    folded = "\n".join(plain).lower().translate(_ASCII_LINES).split("\n")
    if len(folded) != len(texts):
        folded = plain = [""] * len(texts)
    return [
        quick if same else " ".join(fold(unicodedata.normalize("NFKC", html.unescape(text))))
        for text, same, quick in zip(texts, plain, folded, strict=True)
    ]


def fold(text: str) -> list[str]:
    return (text.lower().translate(_ASCII) if text.isascii() else "".join(map(_folded, text.casefold()))).split()


@cache
def _folded(character: str) -> str:
    if character in "'’ʼʻʹ`´":
        return ""
    script = unicodedata.name(character, "").partition(" ")[0]
    if unicodedata.category(character)[0] not in "LMN":
        return " "
    if script == "LATIN":
        return anyascii(character).lower()
    if script == "COMBINING":
        return ""
    # In other scripts a mark can be a vowel, or tell two letters apart.
    return unicodedata.normalize("NFD", character)[0] if script in ("GREEK", "CYRILLIC") else character


# None, unlike "", keeps `translate` on its fast path.
_ASCII = {code: _folded(chr(code)) or None for code in range(128)}
_ASCII_LINES = {**_ASCII, ord("\n"): "\n"}
