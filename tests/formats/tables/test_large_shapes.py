"""Tables with very many columns or row groups: right, within the memory limit, or refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streampca
from streampca import PCA, StreamPCAError
from streampca.formats.tables.parquet import footer, footer_map
from tests.memory import peak_bytes
from tests.reference import assert_right, centred, correlated

MB = 10**6


def as_table(values):
    return pa.table(list(values.T), names=[f"x{number}" for number in range(values.shape[1])])


def save(values, path, **options):
    if path.endswith("csv"):
        names = ",".join(f"x{number}" for number in range(values.shape[1]))
        np.savetxt(path, values, "%.3f", ",", header=names, comments="")
    else:
        pq.write_table(as_table(values), path, **options)


def fit_peak(path, limit):
    small = "small" + Path(path).suffix
    save(correlated(5, 3000), small)
    command = f"fit {path} -k 2 -o m.npz --memory-limit {limit}"
    return peak_bytes(command, warm_up=f"fit {small} -k 2 -o small.npz")


@pytest.mark.parametrize("store_schema", [True, False])
def test_a_footer_read_in_excerpts_gives_the_same_rows(store_schema, monkeypatch):
    monkeypatch.setattr(footer, "_LARGEST_UNMAPPED_FOOTER", 0)
    values = correlated(90, 4)
    columns = {
        "about": [{"who": "x", "tags": ["y"]}] * 90,
        "a": values[:, 0],
        "when": pd.date_range("2024-01-01", periods=90, tz="UTC"),
        "v": values[:, 1:].tolist(),
        "note": ["long" * 50] * 90,
    }
    table = pa.table(columns)
    pq.write_table(table, "x.parquet", row_group_size=7, store_schema=store_schema)
    pca = PCA(2).fit("x.parquet")
    assert_right(pca, values)
    kept = ["note", "when", "about"]
    pca.write_scores(streampca.open("x.parquet", keep=kept), "s.parquet")
    assert pq.read_table("s.parquet").select(kept).equals(table.select(kept))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_wide_table_with_other_columns(suffix):
    values = correlated(8, 4100, decay=0.999).round(3)
    frame = as_table(values).to_pandas().assign(note=[f"00{row}, b" for row in range(8)])
    getattr(frame, f"to_{suffix}")(f"x.{suffix}", index=False)
    pca = PCA(2).fit(f"x.{suffix}")
    assert_right(pca, values)
    pca.write_scores(streampca.open(f"x.{suffix}", keep="note"), "s.parquet")
    scores = pd.read_parquet("s.parquet")
    assert scores["note"].tolist() == frame["note"].tolist()
    np.testing.assert_allclose(scores[["pc1", "pc2"]], centred(values) @ pca.components_.T)


@pytest.mark.parametrize("path", ["x.csv", "x.parquet"])
def test_the_peak_for_many_columns(path):
    save(np.random.default_rng(0).normal(size=(10, 30_000)), path)
    assert fit_peak(path, "96MB") < 96 * MB


def test_the_peak_for_many_row_groups():
    save(correlated(3000, 200), "x.parquet", row_group_size=10)
    assert fit_peak("x.parquet", "48MB") < 48 * MB


def test_the_peak_for_long_coded_text_that_is_kept():
    notes = pa.array([letter * 2000 for letter in "abc"])
    coded = pa.DictionaryArray.from_arrays(np.arange(100_000) % 3, notes)
    table = as_table(correlated(100_000, 2)).append_column("note", coded)
    pq.write_table(table, "x.parquet", store_schema=False)
    pq.write_table(table[:10], "small.parquet")
    PCA(1).fit("x.parquet").save("m.npz")
    command = "transform m.npz {0}.parquet --keep note -o {0}.scores.parquet --memory-limit 96MB"
    assert peak_bytes(command.format("x"), warm_up=command.format("small")) < 96 * MB
    assert pq.read_metadata("x.scores.parquet").num_rows == 100_000


def test_the_stated_limits(monkeypatch):
    Path("x.csv").write_text(("1," * 500_000 + "1\n") * 2)
    with pytest.raises(StreamPCAError, match="500,001 columns.* at most 500,000"):
        PCA().fit("x.csv")
    monkeypatch.setattr(footer, "_LARGEST_UNMAPPED_FOOTER", 0)
    monkeypatch.setattr(footer_map, "MOST_ROW_GROUPS", 5)
    save(correlated(6, 2), "x.parquet", row_group_size=1)
    with pytest.raises(StreamPCAError, match="has 6 row groups.* larger row groups"):
        PCA().fit("x.parquet")
