"""Search names as Open Library's index does: a record is found if its names hold every word of the request."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from flows.favorite_authors.names import fold, fold_lines, read_name

_NO_WORD = ""


def _spellings(requested: str) -> set[frozenset[str]]:
    """The request's words as written, with each initial apart, and with the initials run together."""
    name = read_name(requested)
    runs = groupby(name.words, key=lambda word: len(word) == 1)
    together = [word for is_initial, run in runs for word in (["".join(run)] if is_initial else run)]
    return {frozenset(words) for words in (fold(name.text), name.words, together) if words}


class NameIndex:
    """The requests, filed under two of their words, so that most records are dismissed by one set operation."""

    def __init__(self, requests: Iterable[str]) -> None:
        self._filed: dict[str, dict[str, list[tuple[frozenset[str], str]]]] = defaultdict(lambda: defaultdict(list))
        for request in requests:
            for words in _spellings(request):
                # The later word of a name, the surname, is the rarer.
                order = read_name(request).joined
                first, second, *_ = [*sorted(words, key=lambda w: (len(w) > 2, order.rfind(w)), reverse=True), _NO_WORD]
                self._filed[first][second].append((words, request))
        self._firsts = frozenset(self._filed)
        self._seconds = {first: frozenset(partners) for first, partners in self._filed.items()}

    def search(self, names: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Each position in `names`, which holds all of a record's names in one text, with a request that it answers."""
        for position, words in enumerate(map(str.split, fold_lines(names))):
            if self._firsts.isdisjoint(words):
                continue
            found: set[str] = set()
            for first in self._firsts.intersection(words):
                for second in self._seconds[first].intersection((*words, _NO_WORD)):
                    found.update(request for needed, request in self._filed[first][second] if needed.issubset(words))
            if found:
                yield from ((position, request) for request in found)
