"""Decide which of the records that a search returns is the requested author."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from anyascii import anyascii
from rapidfuzz import fuzz
from rapidfuzz.distance import OSA

from flows.favorite_authors.names import Name, read_name

DEFAULT_THRESHOLD = 96
SAME, SAME_AS_ALTERNATE = 100.0, 98.0
# Different names never score above this, however long: one letter is all that parts Frederic from Frederick.
DIFFERENT_AT_MOST = 95.0
COMPATIBLE_AT_LEAST = 90.0

Verdict = Literal["accepted", "review", "discarded"]


@dataclass(frozen=True, slots=True)
class Candidate:
    key: str
    name: str | None
    alternate_names: Sequence[str] = ()
    work_count: int | None = None


@dataclass(frozen=True, slots=True)
class Judgement:
    """`is_pen_name`: the match is through an alternate name that has nothing to do with the record's own."""

    verdict: Verdict
    score: float
    reason: str
    is_pen_name: bool = False


def judge_all(
    requested: str, candidates: Sequence[Candidate], threshold: float = DEFAULT_THRESHOLD, writers: Collection[str] = ()
) -> list[Judgement]:
    """Judge each record, then accept one at most: of those that match, one of `writers`, else the one with most works.

    `writers` are the keys of the records that have a work from the user's reading list.
    """
    judgements = [judge(requested, candidate, threshold) for candidate in candidates]
    best, *others = _best_first(candidates, judgements, writers) or [0]
    for index in others:
        chosen = candidates[best]
        merit = "wrote a title on the list" if chosen.key in writers else f"works: {chosen.work_count or 0}"
        reason = f"{judgements[index].reason}, but {chosen.key} ({merit}) was preferred"
        judgements[index] = replace(judgements[index], verdict="review", reason=reason)
    return judgements


def namesakes(requested: str, candidates: Sequence[Candidate], threshold: float) -> list[Candidate]:
    """The records that match, the one that would be accepted first."""
    judgements = [judge(requested, candidate, threshold) for candidate in candidates]
    return [candidates[index] for index in _best_first(candidates, judgements, ())]


def _best_first(
    candidates: Sequence[Candidate], judgements: Sequence[Judgement], writers: Collection[str]
) -> list[int]:
    def merit(index: int) -> tuple[object, ...]:
        judgement, key, works = judgements[index], candidates[index].key, candidates[index].work_count or 0
        is_that_name = judgement.score > DIFFERENT_AT_MOST
        return is_that_name, key in writers, works > 0, not judgement.is_pen_name, works, judgement.score, key

    matches = (index for index, judgement in enumerate(judgements) if judgement.verdict == "accepted")
    return sorted(matches, key=merit, reverse=True)


def judge(requested: str, candidate: Candidate, threshold: float = DEFAULT_THRESHOLD) -> Judgement:
    """One record on its own."""
    if not candidate.name:
        return Judgement("discarded", 0.0, "the record has no name")
    wanted, found = read_name(requested), read_name(candidate.name)
    if objection := _objection(wanted, found):
        return Judgement("discarded", 0.0, objection)
    own = _compare(wanted, found, threshold)
    if own.score == SAME:
        return own
    for alternate in dict.fromkeys(candidate.alternate_names):
        other = read_name(alternate)
        if not _objection(wanted, other) and is_same(wanted, other) and not _generations_differ(wanted, found):
            is_related = set(wanted.words[-1:]) & set(found.words) or wanted.joined.isascii() != found.joined.isascii()
            verdict: Verdict = "accepted" if threshold <= SAME_AS_ALTERNATE else "review"
            return Judgement(verdict, SAME_AS_ALTERNATE, f"also known as {alternate}", not is_related)
    return own


def _objection(wanted: Name, found: Name) -> str | None:
    if found.is_organisation and not wanted.is_organisation:
        return "an organisation or a book's title, not a person"
    is_half = wanted.words in found.halves and all(len(half) > 1 and len(half[-1]) > 1 for half in found.halves)
    if (found.is_several and not wanted.is_several) or is_half:
        return "several people in one record"
    return None


def _compare(wanted: Name, found: Name, threshold: float) -> Judgement:
    if is_same(wanted, found):
        return Judgement("accepted", SAME, "the same name")
    score = round(min(fuzz.ratio(" ".join(wanted.words), " ".join(found.words)), DIFFERENT_AT_MOST), 1)
    if _generations_differ(wanted, found):
        return Judgement("discarded", 0.0, "another generation of the same name")
    if likeness := _likeness(wanted, found):
        score = max(score, COMPATIBLE_AT_LEAST)
        return Judgement("accepted" if score >= threshold else "review", score, likeness)
    if score >= threshold:
        return Judgement("accepted", score, "a similar name")
    return Judgement("discarded", score, "a different name")


def _generations_differ(a: Name, b: Name) -> bool:
    return bool(a.generation and b.generation) and a.generation != b.generation


def is_same(a: Name, b: Name) -> bool:
    if a.generation != b.generation or not a.words:
        return False
    if _initials(a) in b.short_words or _initials(b) in a.short_words:
        return False
    if a.spelt_out and b.spelt_out:
        return a.spelt_out == b.spelt_out
    return not _spellings(a).isdisjoint(_spellings(b))


def _initials(name: Name) -> str:
    return "".join(word for word in name.words if len(word) == 1)


def _spellings(name: Name) -> set[str]:
    spellings = {name.joined, "".join(name.spelt_out or name.words)}
    if len(name.words) > 1 and len(name.words[-1]) == 1 and name.joined.isascii():
        # A final initial shows that the surname came first: "Ward J. R."
        spellings.add("".join((*name.words[1:], name.words[0])))
    return spellings


def _likeness(wanted: Name, found: Name) -> str | None:
    """Why two names that are not the same may still be one person's."""
    a, b = wanted.spelt_out or wanted.words, found.spelt_out or found.words
    if not a or not b:
        return None
    if a == b:
        return "the same name but for Jr., Sr. or the like"
    if set(a) == set(b) and _initials(wanted) == _initials(found):
        return "the same words in another order"
    if anyascii(wanted.joined).lower() == anyascii(found.joined).lower():
        return "the same letters, spaced or written another way"
    if a[-1] == b[-1] and _given_names_agree(*sorted((a[:-1], b[:-1]), key=len)):
        return "a compatible name"
    if len(a) == len(b) and sum(len(word) > 3 for word in a) > 2:
        slips = [OSA.distance(x, y) if min(len(x), len(y)) > 3 else 3 * (x != y) for x, y in zip(a, b, strict=True)]
        if sum(slips) <= 2:
            return "the same name with a slip of spelling"
    elif len(a) == len(b) > 1 and a[1:] == b[1:] and _is_misspelt(a[0], b[0]):
        return "the same name with a slip of spelling"
    return None


def _given_names_agree(fewer: Sequence[str], more: Sequence[str]) -> bool:
    """Whether `fewer` is `more` with some names left out or cut to initials."""
    if not fewer:
        return False
    remaining = iter(more)
    if not all(any(_stands_for(name, other) for other in remaining) for name in fewer):
        return False
    # A person who drops their first name goes by another one in full.
    return _stands_for(fewer[0], more[0]) or (len(fewer[0]) > 1 and fewer[0] in more)


def _stands_for(a: str, b: str) -> bool:
    return a == b or (min(len(a), len(b)) == 1 and a[0] == b[0])


def _is_misspelt(a: str, b: str) -> bool:
    # A change at either end tends to make another name: Karl and Carl, Auguste and Augustin.
    return min(len(a), len(b)) > 4 and a[0] == b[0] and a[-1] == b[-1] and OSA.distance(a, b) == 1
