"""The compiled loop for large text files gives Arrow's bits and Arrow's errors, or declines."""

import math
import random
from decimal import Decimal, localcontext
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import csv

from streampca import PCA, StreamPCAError
from streampca.core.compiled.machine import vector_bytes
from streampca.formats.tables.scanning import layout, spellings
from streampca.formats.tables.scanning.layout import Cell, Layout
from tests.formats.tables.scanned import FRAME, WRITERS, outcome, write_lines
from tests.reference import assert_right, correlated

pytestmark = pytest.mark.skipif(not vector_bytes(), reason="this processor reads with Arrow")

ONE_NUMBER = Layout([Cell(before=b"", column=0, spelling=spellings.json_word())])


def assert_same_bits(texts):
    """Compare the loop with Arrow, and with Python's own parser."""
    data = "\n".join(texts).encode()
    options = csv.ReadOptions(column_names=["x"]), None, csv.ConvertOptions()
    options[2].column_types = {"x": pa.float64()}
    found = ONE_NUMBER.read(data)
    assert found.tobytes() == csv.read_csv(pa.py_buffer(data), *options)["x"].to_numpy().tobytes()
    assert found.tobytes() == np.array([float(text) for text in texts]).tobytes()


@pytest.mark.parametrize("form", ["{!r}", "{:.17g}", "{:.18e}", "{:.8E}", "{:.3f}", "{:.0f}"])
def test_floats_of_any_size_are_read_to_the_same_bits(form):
    rng = np.random.default_rng(0)
    sizes = np.concatenate([rng.uniform(-280, 14, 10_000), rng.uniform(-4, 4, 10_000)])
    values = rng.standard_normal(len(sizes)) * 10**sizes
    assert_same_bits([form.format(value) for value in [0.0, -0.0, 0.5, 1.0, *values.tolist()]])


def test_any_digits_with_any_exponent_are_read_to_the_same_bits():
    rng, texts = random.Random(1), []
    for _ in range(50_000):
        digits = str(rng.randrange(10 ** rng.randint(1, 19)))
        point = rng.randint(1, len(digits))
        power = rng.randint(rng.choice([-20, -280]), 11 - point)
        texts.append(f"{digits[:point]}.{digits[point:]}".rstrip(".") + f"e{power}")
    assert_same_bits(texts)


def test_numbers_next_to_a_tie_or_a_power_of_two_are_rounded_to_the_right_side():
    rng, texts = random.Random(2), []
    powers_of_two = [math.nextafter(2.0**power, 0) for power in range(-900, 40)]
    for value in powers_of_two + [2 ** rng.uniform(-900, 40) for _ in range(5000)]:
        with localcontext(prec=1000):
            tie = (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2
        for rounding in ("ROUND_FLOOR", "ROUND_CEILING"):
            with localcontext(prec=19, rounding=rounding):
                texts.append(f"{+tie:e}")
    assert_same_bits(texts)


@pytest.mark.parametrize(
    "text",
    [
        *("4503599627370496.5", "4503599627370497.5", "9007199254740992", "1e16", "1e-308"),
        *("0.18446744073709551616", "0." + "0" * 40 + "1", "1e18446744073709551617", "1e0001"),
        *("", "-", "1.", ".5", "+1", "01", "1e", "1e+", "1.e1", "1.2.3", "1 ", "inf", "1\0", "１"),
    ],
)
def test_ties_long_numbers_and_other_spellings_are_declined(text):
    assert ONE_NUMBER.read(f"1\n{text}\n2\n".encode()) is None


@pytest.fixture
def taken(monkeypatch):
    """Let the loop read small files, and note for each piece whether it did."""
    answers, read = [], Layout.read

    def noting(self, piece):
        values = read(self, piece)
        answers.append(values is not None)
        return values

    monkeypatch.setattr(layout, "_BYTES_WORTH_SCANNING", 0)
    monkeypatch.setattr(Layout, "read", noting)
    return answers


@pytest.mark.parametrize("name", WRITERS)
def test_the_loop_takes_what_the_usual_tools_write(name, taken):
    WRITERS[name](name)
    assert outcome(name, scans=True) == outcome(name, scans=False)
    assert taken == [True]


@pytest.mark.parametrize("name", ["pandas.csv", "pandas.jsonl"])
@pytest.mark.parametrize(
    "options", [{"columns": ["d", "b"]}, {"exclude": ["a"]}, {"keep": ["name"]}, {"where": "a > 0"}]
)
def test_options_mean_the_same(name, options, taken):
    WRITERS[name](name)
    assert outcome(name, scans=True, **options) == outcome(name, scans=False, **options)


@pytest.mark.parametrize("name", ["x.csv", "x.jsonl"])
def test_columns_of_any_kind_are_passed_over(name, taken):
    frame = pl.from_pandas(FRAME).with_columns(flag=pl.col("a") > 0, huge=pl.col("b") * 1e300)
    frame.write_csv(name) if name == "x.csv" else frame.write_ndjson(name)
    assert outcome(name, scans=True, columns=["d", "c"])[0] == FRAME[["d", "c"]].values.tobytes()
    assert taken == [True]


@pytest.mark.parametrize("options", [{}, {"columns": ["a", "b"]}])
def test_a_string_in_another_encoding_is_refused(options):
    line = '{"a": 1.5, "b": 2.5, "note": "ä"}\n'
    Path("x.jsonl").write_bytes(line.encode() * 100_000 + line.encode("cp1252"))
    found = outcome("x.jsonl", scans=True, **options)
    assert found == outcome("x.jsonl", scans=False, **options)
    assert "line 100,001: is not valid JSON" in found


@pytest.mark.parametrize("late", [{"note": 5}, {"note": None, "new": 5}])
def test_numbers_under_a_new_key_are_still_refused(late, taken):
    write_lines([{"a": 1.5, "b": 2.5, "note": None}] * 3, "1.jsonl")
    write_lines([{"a": 1.5, "b": 3.5} | late] * 3, "2.jsonl")
    with pytest.raises(StreamPCAError, match="2.jsonl, line 1: has the numeric column"):
        PCA(1).fit(["1.jsonl", "2.jsonl"])


@pytest.mark.parametrize("name", ["x.csv", "x.jsonl"])
def test_pieces_of_the_loop_and_of_arrow_make_one_fit(name, taken):
    values = correlated(100_000, 4)
    frame = pl.DataFrame(values, schema=list("abcd"))
    text = frame.write_csv() if name == "x.csv" else frame.write_ndjson()
    middle = text.index("\n", len(text) * 3 // 7)
    Path(name).write_text(text[:middle] + "\n" + text[middle:])  # the loop takes no blank line
    assert_right(PCA(2, memory_limit="128MB").fit(name), values)
    assert set(taken) == {True, False}
