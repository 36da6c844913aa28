import json
from datetime import date

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blocks.api_client import Reply
from blocks.errors import Fatal, LakewardError, Transient
from blocks.similarweb import Series, classify, credits_charged
from flows.similarweb.purchases import Purchase
from flows.similarweb.replies import read_figures

OCTOBER = date(2026, 10, 1)


def reply(status, body):
    return Reply(status, httpx.Headers(), (body if isinstance(body, str) else json.dumps(body)).encode())


def coded(code, message):
    return {"meta": {"status": "error", "error_code": code, "error_message": message}}


@pytest.mark.parametrize("status", [200, 400, 401, 403, 404])
def test_the_body_decides_under_every_status(status):
    classify(reply(status, coded(401, "Data not found")))
    assert credits_charged(reply(status, coded(401, "Data not found"))) == 0
    for body, kind, words in [
        ("invalid API key", Fatal, "refuses the API key"),
        (coded(401, "Invalid user key"), Fatal, "refuses the API key"),
        ("You have no data credits left", Fatal, "out of credits"),
        (coded(101, "Dates not in range"), LakewardError, "Choose months"),
        (coded(102, "Bad granularity"), LakewardError, "another granularity"),
        (coded(103, "Bad country"), LakewardError, "Leave the country out"),
        ("Too many requests", Transient, "Too many"),
    ]:
        with pytest.raises(LakewardError, match=words) as raised:
            classify(reply(status, body))
        assert raised.type is kind


@pytest.mark.parametrize(
    ("status", "body", "kind", "charged"),
    [
        (403, "", Fatal, 0),
        (429, "quota", Transient, 0),
        (404, "Not Found", LakewardError, 0),
        (502, "<html>", Transient, None),
        (200, '{"meta": {"status": "Succ', Transient, None),
        (200, {"error": "odd"}, LakewardError, None),
    ],
)
def test_the_status_decides_when_the_body_does_not(status, body, kind, charged):
    with pytest.raises(LakewardError) as raised:
        classify(reply(status, body))
    assert (raised.type, credits_charged(reply(status, body))) == (kind, charged)


def figures(*documents, metric="visits", granularity="monthly"):
    purchase = Purchase(Series("a.com", "ww", "total", granularity, False), OCTOBER, OCTOBER, (metric,))
    found = read_figures(purchase, [([metric], json.dumps(document).encode()) for document in documents])
    return [(str(row[-3]), row[-2]) for row in found.rows], found.faults


def data(*pairs, metric="visits"):
    return {"data": [{"date": day, metric: value} for day, value in pairs]}


def test_null_is_no_figure_and_zero_is_one():
    days = data(("2026-10-01", None), ("2026-10-02", 0), ("2026-10-03", 1234.5678901234567))
    assert figures(days, granularity="daily") == ([("2026-10-02", 0), ("2026-10-03", 1234.5678901234567)], {})
    assert figures({"data": None}) == ([], {})


def test_a_sum_with_a_missing_part_is_no_figure():
    assert figures(data(("2026-10-01", 1)), data(("2026-10-01", 2))) == ([("2026-10-01", 3)], {})
    assert figures(data(("2026-10-01", 1)), coded(401, "Data not found")) == ([], {})


def test_a_week_belongs_to_the_month_of_its_first_day():
    assert figures(data(("2026-09-28", 1), ("2026-10-26", 2)), granularity="weekly") == ([("2026-10-26", 2)], {})


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (data(("2026-09-01", 0.1), metric="bounce_rate"), "not asked for"),
        (data(("2026-10-02", 0.1), metric="bounce_rate"), "first day"),
        (data(("2026-10-01", 0.1), ("2026-10-01", 0.1), metric="bounce_rate"), "twice"),
        (data(("2026-10-01", 41), metric="bounce_rate"), "cannot be"),
        (data(("2026-10-01", True), metric="bounce_rate"), "cannot be"),
        (data(("2026-10-01", 0.1), metric="bounceRate"), "no field bounce_rate"),
        ({"results": []}, "no list of periods"),
    ],
)
def test_a_doubtful_reply_is_a_fault_and_never_no_data(document, words):
    rows, faults = figures(document, metric="bounce_rate")
    assert rows == [] and words in faults["bounce_rate"]


json_values = st.recursive(
    st.none() | st.integers(-1, 9) | st.sampled_from(["2026-10-01", "2026-10", "x"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["meta", "data", "date", "visits", "last_updated"]), inner)
    ),
)


@given(json_values, json_values)
def test_any_json_gives_figures_of_the_month_or_a_fault(meta, periods):
    rows, faults = figures({"meta": meta, "data": periods})
    assert not (rows and faults) and all(day == "2026-10-01" and value >= 0 for day, value in rows)
