import json
from datetime import date
from decimal import ROUND_HALF_EVEN, Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blocks.errors import LakewardError
from flows.ad_manager import money
from flows.ad_manager.fields import DAY, Field
from flows.ad_manager.pages import parse_page


def read(kind, value):
    row = {"dimensionValues": [{"intValue": "20260301"}], "metricValueGroups": [{"primaryValues": [value]}]}
    batch = parse_page(json.dumps({"rows": [row]}).encode(), [DAY, Field("X", "metric", kind)], "EUR")
    return batch["x"][0].as_py()


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("integer", {"intValue": "9007199254740993"}, 9007199254740993),
        ("integer", {"doubleValue": 3}, 3),
        ("integer", {"stringValue": "(Not applicable)"}, None),
        ("integer", {}, None),
        ("number", {"doubleValue": 0}, 0.0),
        ("number", {"doubleValue": "Infinity"}, float("inf")),
        ("money", {"doubleValue": 0.105034}, Decimal("0.105034")),
        ("money", {"doubleValue": 0.0000025}, Decimal("0.000002")),
        ("money", {"doubleValue": -1.0000035}, Decimal("-1.000004")),
        ("money", {}, None),
        ("text", {"stringValue": ""}, ""),
        ("text", {"intValue": "30001"}, "30001"),
        ("date", {"intValue": "20240229"}, date(2024, 2, 29)),
        ("date", {"intValue": "0"}, None),
        ("boolean", {"boolValue": False}, False),
        ("text_list", {"stringListValue": {"values": ["a", "b"]}}, ["a", "b"]),
        ("integer_list", {"intListValue": {}}, []),
    ],
)
def test_a_value_takes_the_type_of_its_field(kind, value, expected):
    assert read(kind, value) == expected


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("integer", {"doubleValue": 1.5}),
        ("integer", {"intValue": str(2**63)}),
        ("money", {"intValue": "105034"}),
        ("money", {"doubleValue": "NaN"}),
        ("money", {"doubleValue": 1e12}),
        ("date", {"intValue": "20260230"}),
        ("text", {"bytesValue": "AA=="}),
    ],
)
def test_a_value_that_would_change_fails(kind, value):
    with pytest.raises(LakewardError, match="Ad Manager sent"):
        read(kind, value)


def test_a_row_of_another_width_fails_and_an_empty_page_has_no_rows():
    with pytest.raises(LakewardError, match="does not fit"):
        parse_page(b'{"rows": [{"dimensionValues": [{}, {}]}]}', [DAY, Field("X", "metric", "money")], None)
    assert len(parse_page(b"{}", [DAY, Field("X", "metric", "money")], None)) == 0


ties = st.integers(-(10**14), 10**14).map(lambda micros: float(Decimal(micros * 10 + 5).scaleb(-7)))


@given(st.lists(st.none() | ties | st.floats(-9e11, 9e11)))
def test_doubles_round_half_even_to_micros(amounts):
    expected = [None if a is None else Decimal(repr(a)).quantize(Decimal("1e-6"), ROUND_HALF_EVEN) for a in amounts]
    assert money.from_doubles(pa.array(amounts, pa.float64())).to_pylist() == expected
