"""Lazy frames: the files behind them are protected and watched, and kept columns come along."""

from pathlib import Path

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import fs

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, correlated

FRAME = pd.DataFrame(correlated(50, 3), columns=list("abc"))
READERS = {
    "dask.parquet": dd.read_parquet,
    "dask, on Arrow's file system.parquet": lambda path: dd.read_parquet(path, filesystem="arrow"),
    "dask, optimised.parquet": lambda path: (dd.read_parquet(path) * 2 + 1).optimize(),
    "dask.csv": dd.read_csv,
    "polars.parquet": lambda path: pl.scan_parquet(path).filter(pl.col("a") > -99),
    "polars.csv": pl.scan_csv,
    "dataset.parquet": ds.dataset,
    "filtered dataset.parquet": lambda path: ds.dataset(path).filter(ds.field("a") > -99),
    "union.parquet": lambda path: ds.dataset([ds.dataset(path)]),
    "subtree.parquet": lambda path: ds.dataset(
        Path(path).name, filesystem=fs.SubTreeFileSystem(str(Path.cwd()), fs.LocalFileSystem())
    ),
}


def store(frame, path):
    (frame.to_csv if path.endswith("csv") else frame.to_parquet)(path, index=False)


@pytest.mark.parametrize("reader", READERS)
def test_the_file_is_neither_overwritten_nor_changed_unseen(reader):
    path = str(Path("x" + Path(reader).suffix).absolute())
    store(FRAME, path)
    pca, before = PCA(2).fit(FRAME), Path(path).read_bytes()
    with pytest.raises(StreamPCAError, match="input"):
        pca.write_scores(READERS[reader](path), path, overwrite=True)
    assert Path(path).read_bytes() == before
    scores = pca.transform(READERS[reader](path))
    store(FRAME[::-1], path)
    with pytest.raises(StreamPCAError, match="since it was opened"):
        scores.compute()


def test_files_in_a_store_and_delta_tables_are_not_overwritten():
    url, pca = "memory://lazy-frames/x.parquet", PCA(2).fit(FRAME)
    store(FRAME, url)
    write_deltalake("delta", FRAME)
    for data, output in (
        (dd.read_parquet(url), url),
        (ds.dataset("/lazy-frames/x.parquet", filesystem=fsspec.filesystem("memory")), url),
        (DeltaTable("delta").to_pyarrow_dataset(), next(Path("delta").glob("*.parquet"))),
    ):
        with pytest.raises(StreamPCAError, match="input"):
            pca.write_scores(data, output, overwrite=True)


def test_kept_columns_are_in_the_lazy_scores():
    frame = FRAME.assign(user_id=2**62 + np.arange(50))
    pca = PCA(2).fit(FRAME)
    scores = pca.transform(streampca.open(dd.from_pandas(frame, 3), keep="user_id"))
    assert list(scores.columns) == ["user_id", "pc1", "pc2"]
    computed = scores.compute()
    assert computed["user_id"].equals(frame["user_id"])
    np.testing.assert_allclose(computed[["pc1", "pc2"]], pca.transform(FRAME), atol=1e-12)


def test_a_delta_table_that_polars_scans():
    write_deltalake("delta", FRAME.assign(day=np.arange(50) // 20), partition_by=["day"])
    pca = PCA(2).fit(pl.scan_delta("delta"))
    assert_right(pca, FRAME.to_numpy())
    with pytest.raises(StreamPCAError, match="input"):
        pca.write_scores(pl.scan_delta("delta"), "delta/scores.parquet")


def test_a_word_past_the_rows_that_dask_looked_at():
    store(pd.concat([FRAME] * 4), "x.csv")
    assert_right(PCA(2).fit(dd.read_csv("x.csv", blocksize=3000)), np.tile(FRAME, (4, 1)))
    Path("x.csv").write_text(Path("x.csv").read_text() + "1,oops,3\n")
    with pytest.raises(StreamPCAError, match="(?s)Pass the path itself.*oops"):
        PCA(2).fit(dd.read_csv("x.csv", blocksize=3000))


def test_a_category_that_looks_like_a_partition_key_is_not_left_out_silently(caplog):
    frame = FRAME.assign(dose=pd.Categorical(np.arange(50, dtype=np.int32) // 20 * 50))
    assert PCA(2).fit(streampca.open(frame, exclude="dose")).n_features_in_ == 3
    assert not caplog.records
    assert PCA(2).fit(pa.Table.from_pandas(frame)).n_features_in_ == 3
    assert '"dose" looks like a partition key' in caplog.text
    frame["dose"] = frame["dose"].cat.as_ordered()
    assert PCA(2).fit(pa.Table.from_pandas(frame)).n_features_in_ == 4
