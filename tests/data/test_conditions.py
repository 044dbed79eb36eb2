"""What the conditions of `where` mean, and how they are typed."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streampca import StreamPCAError
from streampca.data.comparisons import all_hold, holds, may_hold
from streampca.data.where import OPERATORS, as_conditions

TABLE = pa.table(
    {
        "n": [1, 9, 10, None, 2**60 + 1],
        "x": [0.5, 1.5, None, -2.0, 1e300],
        "word": ["a", "b", None, "O'Neil", "b"],
        "kind": pa.array(["u", "v", "u", None, "w"]).dictionary_encode(),
        "flag": [True, False, None, True, False],
        "day": [datetime.date(2025, 1, day) for day in range(1, 6)],
        "time": pd.date_range("2025-01-01", periods=5, freq="12h"),
        "price": [Decimal("0.10"), Decimal("0.20"), None, Decimal("1.00"), Decimal("2.50")],
    }
)
VALUES = {
    "n": [9, 2**60, 2**60 + 1],
    "x": [1.5, 0.0],
    "word": ["b", "O'Neil"],
    "kind": ["u", "v"],
    "flag": [True],
    "day": [datetime.date(2025, 1, 3)],
    "time": [pd.Timestamp("2025-01-02 12:00")],
    "price": [Decimal("0.20")],
}


def rows(where, table=TABLE):
    return np.flatnonzero(all_hold(as_conditions(where), table, "X")).tolist()


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_same_rows_as_pandas_reads(operator):
    TABLE.append_column("row", [range(5)]).to_pandas(types_mapper=pd.ArrowDtype).pipe(
        lambda frame: frame.astype({"kind": "string"}).to_parquet("t.parquet")
    )
    for name, values in VALUES.items():
        for value in [values] if operator.endswith("in") else values:
            filters = [(name, operator, value)]
            expected = pd.read_parquet("t.parquet", filters=filters)["row"].tolist()
            assert rows(filters) == expected, filters
            typed = ",".join(map(str, value)) if operator.endswith("in") else value
            assert rows([f"{name} {operator} {typed}"]) == expected, filters


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n=9", [1]),
        (" n >= 9.5 ", [2, 4]),
        ("word=='b'", [1, 4]),
        ("word IN ('a', 'b')", [0, 1, 4]),
        ('word not in ["a"]', [1, 2, 3, 4]),
        ("flag==TRUE", [0, 3]),
        ("day>2025/1/4", [4]),
        ("time<2025-01-01T13:00:00+01:00", [0]),
        ("time<=2025-01", [0, 1, 2, 3, 4]),
        ("day>2025", []),
        ("time<9999-01-01", [0, 1, 2, 3, 4]),
        ("word==__import__('os').getcwd()", []),
    ],
)
def test_conditions_as_people_type_them(text, expected):
    assert rows([text]) == expected


def test_text_is_compared_as_what_the_value_is():
    table = pa.table({"month": ["9", "10"], "day": ["2025-2-30", "2025-10-01 06:00"]})
    assert rows(["month>9"], table) == rows([("month", "==", 10)], table) == [1]
    assert rows(["day<2025-03-01"], table) == [0]


def test_a_time_with_no_offset_is_in_the_zone_of_the_column():
    table = pa.table({"time": pd.date_range("2025-01-01", periods=3, freq="h", tz="Asia/Tokyo")})
    assert rows(["time>=2025-01-01 01:00"], table) == [1, 2]


def test_a_float32_equals_the_number_that_it_prints_as():
    assert rows(["lat<=10.1"], pa.table({"lat": np.float32([10.1, 10.2])})) == [0]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("n", "not a name, an operator and a value"),
        ("n>1 and x<2", "once for each"),
        ("1<n<5", "more than one comparison"),
        ("n>many", "'many' is not a number"),
        ("day>01/02/2025", "year first"),
        ("flag==maybe", "neither true nor false"),
        (("n", "like", 1), "operators"),
        (("n", "in", 1), "a list of values"),
        (("n", "==", None), "missing value"),
        ([("n", "==", 1), ("n", "==", 2)], "must all hold"),
    ],
)
def test_what_has_no_clear_meaning_is_refused(where, message):
    with pytest.raises(StreamPCAError, match=message):
        rows([where])


@given(
    st.lists(st.integers(0, 12), min_size=1),
    st.sampled_from(OPERATORS),
    st.integers(-1, 13),
    st.booleans(),
)
def test_extremes_never_rule_out_a_row_that_passes(numbers, operator, value, as_text):
    cells = list(map(str, numbers)) if as_text else numbers
    (condition,) = as_conditions([f"n {operator} {value}"])
    if holds(condition, pa.array(cells), "X").any():
        assert may_hold(condition, pa.array([min(cells), max(cells)]), "X")
