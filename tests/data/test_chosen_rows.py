"""A mask, or conditions on partition keys, choose the rows of any input."""

from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from scipy import sparse

import streampca
from streampca import PCA, Moments, StreamPCAError
from tests.reference import assert_right, centred, correlated, save_zarr

X = correlated(900, 8)
MASK = (np.random.default_rng(0).random(len(X)) < 0.6) & (np.arange(len(X)) // 100 != 3)
FRAME = pd.DataFrame(X).add_prefix("x")


def stored(name, write):
    write(name)
    return name


def folder_of_days():
    for day, rows in enumerate(np.split(X, 9), 4):
        Path(f"days/day={day:02}").mkdir(parents=True)
        np.save(f"days/day={day:02}/part.npy", rows)
    return "days"


INPUTS = {
    "numpy": lambda: X,
    "sparse": lambda: sparse.csr_matrix(X),
    "dask": lambda: da.from_array(X, chunks=(100, 4)),
    "zarr": lambda: save_zarr("x.zarr", X, (100, 4)),
    "frame": lambda: FRAME,
    "parquet": lambda: stored("x.parquet", FRAME.to_parquet),
    "csv": lambda: stored("x.csv", lambda name: FRAME.to_csv(name, index=False)),
    "files": folder_of_days,
}


@pytest.mark.parametrize("kind", INPUTS)
def test_a_mask_equals_indexing(kind):
    data = streampca.open(INPUTS[kind](), where=MASK)
    for solver in ("covariance", "gram", "iterative"):
        pca = PCA(3, solver=solver).fit(data)
        assert_right(pca, X[MASK], rtol=1e-7, atol=1e-5)
    scores = centred(X[MASK]) @ pca.components_.T
    np.testing.assert_allclose(np.asarray(pca.transform(data)), scores, atol=1e-9)
    pca.write_scores(data, "scores.npy")
    np.testing.assert_allclose(np.load("scores.npy"), scores, atol=1e-9)


def test_a_mask_runs_over_all_batches():
    assert_right(PCA().fit(streampca.open(iter(np.split(X, 9)), where=list(MASK))), X[MASK])


def test_on_a_cluster(cluster):
    with Client(cluster):
        assert_right(PCA().fit(streampca.open(INPUTS["zarr"](), where=MASK)), X[MASK])


@pytest.mark.parametrize("kind", ["numpy", "csv", "batches"])
@pytest.mark.parametrize("length", [899, 901])
def test_a_mask_of_another_length_is_refused(kind, length):
    data = iter(np.split(X, 9)) if kind == "batches" else INPUTS[kind]()
    with pytest.raises(StreamPCAError, match=f"900 rows, but the mask in where has {length}"):
        PCA().fit(streampca.open(data, where=np.ones(length, bool)))


def test_a_model_does_not_remember_the_filter():
    pca = PCA(2).fit(streampca.open(X, where=MASK))
    assert len(pca.transform(X)) == len(X)


def test_sample_weight_has_a_value_for_each_chosen_row():
    weights = 1 + np.arange(len(X)) % 3
    expected = np.repeat(X[MASK], weights[MASK], axis=0)
    pca = PCA().fit(streampca.open(X, where=MASK), sample_weight=weights[MASK])
    assert_right(pca, expected)


def test_a_bad_cell_is_named_by_its_row_in_the_input_unless_it_is_left_out():
    damaged = X.copy()
    first_out, last_in = np.flatnonzero(~MASK)[0], np.flatnonzero(MASK)[-1]
    damaged[first_out, 0] = np.inf
    assert_right(PCA().fit(streampca.open(damaged, where=MASK)), X[MASK])
    damaged[last_in, 0] = np.inf
    with pytest.raises(StreamPCAError, match=f"row {last_in}"):
        PCA().fit(streampca.open(damaged, where=MASK))


def test_chunks_that_hold_no_chosen_row_are_not_read():
    large = np.tile(X, (400, 1))
    save_zarr("x.zarr", large, (36_000, 8))
    Path("x.zarr/c/7/0").write_bytes(b"damaged")
    first_tenth = np.arange(len(large)) < 30_000
    assert_right(PCA().fit(streampca.open("x.zarr", where=first_tenth)), large[first_tenth])


def test_partitions_that_are_ruled_out_are_not_opened_and_not_written_over(cli):
    folder_of_days()
    Path("days/day=04/part.npy").write_bytes(b"damaged")
    cli("fit", "days", "--where", "day>=9", "--where", "day!=11", "-o", "m.npz")
    assert_right(streampca.load("m.npz"), np.vstack([X[500:700], X[800:]]))
    words = ["transform", "m.npz", "days/*/*.npy", "--where", "day==9", "--overwrite"]
    cli(*words, "-o", "days/day=05/part.npy", code=2)
    np.testing.assert_array_equal(np.load("days/day=05/part.npy"), X[100:200])


@pytest.mark.parametrize(
    ("kind", "where"),
    [
        ("numpy", np.zeros(len(X), bool)),
        ("csv", [("x0", ">", 1e9)]),
        ("parquet", [("x0", ">", 1e9)]),
        ("frame", [("x0", ">", 1e9)]),
        ("files", [("day", ">", 99)]),
    ],
)
def test_a_filter_that_leaves_no_rows_is_refused(kind, where):
    whole = INPUTS[kind]()
    data, pca = streampca.open(whole, where=where), PCA(2).fit(whole)
    for use in (PCA(2).fit, Moments.of, lambda data: pca.write_scores(data, "s.npy")):
        with pytest.raises(StreamPCAError, match="leaves no rows"):
            use(data)
    assert not Path("s.npy").exists()


def test_an_array_with_no_labels_has_no_names_to_filter_by():
    with pytest.raises(StreamPCAError, match="no labels"):
        PCA().fit(streampca.open(X, where=[("day", ">", 1)]))
