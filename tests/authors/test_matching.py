import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows.favorite_authors.matching import Candidate, judge, judge_all


def verdict(requested, name, threshold=96, **fields):
    return judge(requested, Candidate("OL1A", name, **fields), threshold).verdict


@pytest.mark.parametrize(
    ("requested", "name"),
    [
        ("J. R. R. Tolkien", "J.R.R. Tolkien"),
        ("jk rowling", "J. K. Rowling"),
        ("A. S. Byatt", "AS Byatt"),
        ("M. R. James", "MR James"),
        ("Stanislaw Lem", "STANISŁAW LEM"),
        ("Ursula K. Le Guin", "Le Guin, Ursula K., 1929-2018"),
        ("Arthur Conan Doyle", "Doyle, Arthur Conan, Sir"),
        ("Kurt Vonnegut Jr.", "Vonnegut, Kurt, Jr."),
        ("Edward Morgan Forster", "Forster, E. M. (Edward Morgan)"),
        ("Ruth Elder", "Elder, Ruth"),
        ("Gabriel García Márquez", "García Márquez, Gabriel"),
        ("Фёдор Достоевский", "Достоевский, Федор"),
        ("村上春樹", "村上 春樹"),
        ("نجيب محفوظ", "محفوظ, نجيب"),
        ("Flannery O'Connor", "Flannery O’Connor"),
    ],
)
def test_one_name_in_two_spellings_is_accepted(requested, name):
    assert verdict(requested, name) == verdict(name, requested) == "accepted"


@pytest.mark.parametrize(
    ("requested", "name"),
    [
        ("Lucy Montgomery", "Lucy Maud Montgomery"),
        ("C. S. Lewis", "Clive Staples Lewis"),
        ("Kurt Vonnegut", "Kurt Vonnegut Jr."),
        ("Henry James", "James Henry"),
        ("Ed Smith", "E. D. Smith"),
    ],
)
def test_a_compatible_name_is_for_review(requested, name):
    assert verdict(requested, name) == "review"


@pytest.mark.parametrize(
    ("requested", "name"),
    [
        ("Frederic Harrison", "Frederick Harrison"),
        ("J. K. Rowling", "J. J. Rowling"),
        ("John Murray", "John Murray (Firm)"),
        ("Terry Pratchett", "Terry Pratchett & Neil Gaiman"),
        ("Terry Pratchett", "Terry Pratchett, Neil Gaiman"),
        ("Toni Morrison", "Summary of Toni Morrison"),
        ("Alexandre Dumas père", "Alexandre Dumas fils"),
        ("村上春樹", "村上龍"),
        ("कमला दास", "कमल दास"),
        ("Toni Morrison", None),
    ],
)
def test_another_person_or_no_person_is_discarded(requested, name):
    assert verdict(requested, name) == "discarded"


def test_a_lower_threshold_admits_near_names_but_no_publisher():
    assert verdict("J. K. Rowling", "J. K. Rowlings", threshold=90) == "accepted"
    assert verdict("John Murray", "John Murray Ltd", threshold=0) == "discarded"


def test_of_namesakes_the_one_with_most_works_is_accepted():
    records = [Candidate(f"OL{n}A", "Markus Zusak", work_count=works) for n, works in enumerate([3, 12, 1])]
    assert [j.verdict for j in judge_all("Markus Zusak", records)] == ["review", "accepted", "review"]


def test_an_alternate_name_counts_but_a_pen_name_yields_to_its_own_record():
    tolstoy = [Candidate("OL1A", "Leo Tolstoy", work_count=2), Candidate("OL2A", "Лев Толстой", ["Leo Tolstoy"], 3000)]
    assert [j.verdict for j in judge_all("Leo Tolstoy", tolstoy)] == ["review", "accepted"]
    pen = [Candidate("OL1A", "J. K. Rowling", ["Robert Galbraith"], 400), Candidate("OL2A", "Robert Galbraith", (), 9)]
    assert [j.verdict for j in judge_all("Robert Galbraith", pen)] == ["review", "accepted"]


@given(st.text(max_size=40), st.lists(st.text(max_size=40), max_size=5))
def test_any_text_gets_verdicts_that_do_not_depend_on_order(requested, names):
    records = [Candidate(f"OL{n}A", name) for n, name in enumerate([*names, requested])]
    judgements = judge_all(requested, records)
    assert sum(j.verdict == "accepted" for j in judgements) <= 1
    assert all(0 <= j.score <= 100 for j in judgements)
    assert judge_all(requested, records[::-1]) == judgements[::-1]


def test_precision_and_recall_on_catalogue_pairs(shared_data):
    with (shared_data / "names" / "pairs.csv").open(encoding="utf-8") as file:
        pairs = [row for row in csv.DictReader(file) if not row["kind"].startswith("ambiguous")]
    judged = [(verdict(row["requested"], row["candidate"]), row["same"] == "1") for row in pairs]
    accepted = [same for given, same in judged if given == "accepted"]
    kept = [same for given, same in judged if given != "discarded"]
    assert sum(accepted) / len(accepted) >= 0.99
    assert sum(kept) / len(kept) >= 0.95
    assert sum(kept) / sum(same for _, same in judged) >= 0.90
