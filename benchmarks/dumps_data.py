"""Made-up Open Library dumps, with the line lengths, field mix and skew of the real ones."""

import gzip
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from random import Random

DATE = "2026-11-30"
_SYLLABLES = [c + v + end for c in "bcdfghklmnprstvwz" for v in "aeiou" for end in ("", "", "n", "r", "l", "s")]


def _words(random: Random, count: int, syllables: tuple[int, int]) -> list[str]:
    return ["".join(random.choices(_SYLLABLES, k=random.randint(*syllables))) for _ in range(count)]


class Generator:
    def __init__(self, authors: int, works: int) -> None:
        self.random, self.authors, self.works = Random(9), authors, works
        self.given = [word.title() for word in _words(self.random, 8000, (2, 2))]
        self.surnames = [word.title() for word in _words(self.random, authors // 5, (2, 4))]
        self.vocabulary = _words(self.random, 20_000, (1, 3))
        self.names = [self._name() for _ in range(authors)]

    def _common_first(self, items: list[str]) -> str:
        return items[int(len(items) * self.random.random() ** 3)]

    def _name(self) -> str:
        given, surname, style = self._common_first(self.given), self._common_first(self.surnames), self.random.random()
        if style < 0.1:
            return f"{given.replace('e', 'é')} {surname.replace('o', 'ö')}"
        if style < 0.3:
            return f"{given} {self.random.choice(self.given)[0]}. {surname}"
        if style < 0.36:
            return f"{given[0]}. {self.random.choice(self.given)[0]}. {surname}"
        return f"{surname}, {given}" if style < 0.42 else f"{given} {surname}"

    def _text(self, fewest: int, most: int) -> str:
        return " ".join(self._common_first(self.vocabulary) for _ in range(self.random.randint(fewest, most)))

    def _line(self, kind: str, key: str, fields: dict[str, object]) -> str:
        bits = self.random.getrandbits(48)
        time = f"20{10 + bits % 16}-0{1 + bits % 9}-{10 + bits % 19}T1{bits % 7}:{10 + bits % 47}:07.{bits % 999983:06}"
        revision, stamp = 1 + bits % 5, {"type": "/type/datetime", "value": time}
        record = {**fields, "created": stamp, "last_modified": stamp, "latest_revision": revision, "key": key}
        record |= {"type": {"key": f"/type/{kind}"}, "revision": revision}
        return f"/type/{kind}\t{key}\t{revision}\t{time}\t{json.dumps(record)}\n"

    def author_lines(self) -> Iterator[str]:
        for number, name in enumerate(self.names):
            fields: dict[str, object] = {"name": name}
            if number % 3 == 0:
                fields["birth_date"] = str(1700 + number % 290)
            if number % 25 == 0:
                fields |= {"alternate_names": [name.upper(), self._name()], "bio": self._text(10, 60)}
            yield self._line("author", f"/authors/OL{number}A", fields)

    def work_lines(self) -> Iterator[str]:
        chance = self.random.random
        for number in range(self.works):
            credited = [int(self.authors * chance() ** 2) for _ in range(1 + (chance() < 0.15))]
            roles = [{"type": {"key": "/type/author_role"}, "author": {"key": f"/authors/OL{n}A"}} for n in credited]
            fields: dict[str, object] = {"title": self._text(2, 7).capitalize(), "authors": roles}
            if chance() < 0.59:
                fields["subjects"] = [self._text(1, 2) for _ in range(1 + number % 4)]
            if chance() < 0.32:
                fields["covers"] = [self.random.getrandbits(23)]
            if chance() < 0.04:
                fields["description"] = {"type": "/type/text", "value": self._text(20, 120)}
            yield self._line("work", f"/works/OL{number}W", fields)

    def gone_lines(self, kind: str, first: int) -> Iterator[str]:
        for number in range(first, first + self.authors // 20):
            target = {"location": f"/authors/OL{self.random.randrange(self.authors)}A"} if kind == "redirect" else {}
            yield self._line(kind, f"/authors/OL{number}A", target)


def _write(path: Path, lines: Iterable[str]) -> None:
    waiting = iter(lines)
    with gzip.open(path, "wb", compresslevel=6) as file:
        while block := "".join(islice(waiting, 10_000)):
            file.write(block.encode())


def write(folder: Path, authors: int, works: int, names: int) -> None:
    """The four dumps, and last of all `names.txt`."""
    folder.mkdir(parents=True, exist_ok=True)
    made = Generator(authors, works)
    _write(folder / f"ol_dump_authors_{DATE}.txt.gz", made.author_lines())
    _write(folder / f"ol_dump_works_{DATE}.txt.gz", made.work_lines())
    _write(folder / f"ol_dump_redirects_{DATE}.txt.gz", made.gone_lines("redirect", authors))
    _write(folder / f"ol_dump_deletes_{DATE}.txt.gz", made.gone_lines("delete", 2 * authors))
    chosen = made.random.sample(list(dict.fromkeys(made.names)), names)
    (folder / "names.txt").write_text("\n".join(chosen) + "\n", encoding="utf-8")
