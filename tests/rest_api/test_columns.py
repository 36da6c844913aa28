"""Whatever values come, in whatever order of runs, each column's type holds them all exactly."""

import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blocks.errors import LakewardError
from blocks.warehouse import JSON
from flows.rest_api.column_types import Evidence, as_arrow, decode, encode, type_name
from flows.rest_api.columns import Batches, Columns, flattened

NUMBERS = st.one_of(
    st.integers(-(10**40), 10**40).map(str),
    st.integers(-99, 99).map(str),
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
    st.decimals(-(10**15), 10**15, places=6).map(str),
)
OTHERS = st.sampled_from([None, True, "", "007", "2024-02-30", "2024-02-29", "2024-01-01T10:00:00+02:00", [1], "é\n"])
RUNS = st.lists(st.lists(NUMBERS, max_size=3) | st.lists(NUMBERS | OTHERS.map(json.dumps), max_size=3), max_size=3)


def is_same(stored, value, kind):
    if stored is None or value is None:
        return stored is value
    if kind == JSON or (kind == pa.string() and not isinstance(value, str)):
        return decode(stored) == value
    if isinstance(stored, date):
        return stored == (datetime if isinstance(stored, datetime) else date).fromisoformat(value)
    return stored == value if isinstance(value, str | bool) else Decimal(str(stored)) == Decimal(str(value))


@settings(max_examples=300)
@given(RUNS)
def test_no_digit_is_lost(runs):
    kind, so_far = None, []
    for texts in runs:
        values, evidence = decode(f"[{','.join(texts)}]"), Evidence()
        assert json.loads(encode(values), parse_float=Decimal) == [json.loads(t, parse_float=Decimal) for t in texts]
        evidence.add(values)
        so_far += values
        if kind := evidence.type(kind):
            stored = as_arrow(so_far, kind).to_pylist()
            assert all(is_same(*pair, kind) for pair in zip(stored, so_far, strict=True)), (kind, stored)


def table_of(records, **declared):
    columns = Columns({}, pa.schema([]), declared, [], lambda names: list(names))
    columns.add(fields := dict(flattened(decode(records), columns.declared)))
    return Batches(columns.schema()).of(fields, [{}] * len(decode(records)))


def test_types_and_names():
    batch = table_of(
        """[{"n": 1, "big": 12345678901234567890, "x": 0.1, "exact": 0.12345678901234567890, "zip": "007",
        "nothing": null,
        "at": "2024-01-01T10:00:00Z", "fine": "2024-01-01T10:00:00.123456789Z", "day": "2024-01-01", "tags": [{"a": 1}],
        "user": {"login": "ann", "team": {"first-id": 3}}, "extra": {"a": 1}}]""",
        extra="json",
    )
    assert {field.name: type_name(field.type) for field in batch.schema} == {
        **{"n": "integer", "big": "decimal(20,0)", "x": "float", "exact": "decimal(38,20)", "zip": "text"},
        **{"at": "timestamp", "fine": "text", "day": "date", "tags": "json"},
        **{"user_login": "text", "user_team_first_id": "integer", "extra": "json"},
    }


@pytest.mark.parametrize(("kind", "value"), [("decimal(5,2)", "1.005"), ("integer", "1.5"), ("date", '"soon"')])
def test_a_declared_type_refuses_a_value_that_it_would_change(kind, value):
    with pytest.raises(LakewardError, match=f"cannot hold {value}"):
        table_of(f'[{{"x": null}}, {{"x": {value}}}]', x=kind)


def test_too_many_fields_are_refused_and_deep_ones_are_json():
    with pytest.raises(LakewardError, match="more than 1,000 fields"):
        table_of(json.dumps([{"by_id": dict.fromkeys(map(str, range(1001)), 1)}]))
    assert table_of("[" + '{"a":' * 10 + "1" + "}" * 10 + "]").to_pylist() == [{"a_a_a_a_a_a_a_a": '{"a":{"a":1}}'}]
