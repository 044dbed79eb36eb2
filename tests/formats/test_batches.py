"""What counts as a batch."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred, correlated

X = correlated(100, 4)
BATCHES = np.split(X, 4)


@pytest.mark.parametrize("pair", [tuple, list])
@pytest.mark.parametrize("targets", [np.copy, lambda x: x[:, 0], lambda x: x[:, :1], pd.DataFrame])
def test_pairs_of_features_and_targets_are_refused(pair, targets):
    pairs = [pair((x, targets(x))) for x in BATCHES]
    pca = PCA(2).fit(X)
    for use in (PCA(2).fit, PCA(2).partial_fit, lambda data: list(pca.transform(data))):
        for data in (pairs, iter(pairs)):
            with pytest.raises(StreamPCAError, match=r"pair \(x, y\).*x for x, y in"):
                use(data)


def test_one_pair_is_not_taken_for_two_batches():
    with pytest.raises(StreamPCAError, match=r"pair \(x, y\)"):
        PCA(2).partial_fit((X, X))
    assert_right(PCA(2).fit(tuple(BATCHES)), X)


def test_an_open_file_is_no_iterable_of_paths():
    np.savez("x.npz", x=X)
    with np.load("x.npz") as archive, open("x.npz", "rb") as file:
        for data in (archive, file):
            with pytest.raises(StreamPCAError, match="Pass a path, an array"):
                PCA(2).fit(data)


def test_a_list_of_datasets_is_a_list_of_batches():
    assert_right(PCA(2).fit([xr.Dataset({"u": (("time", "x"), x)}) for x in BATCHES]), X)


def test_groups_of_a_frame_are_pairs_too():
    with pytest.raises(StreamPCAError, match=r"pair \(x, y\)"):
        PCA(2).fit(iter(pd.DataFrame(X).groupby(np.arange(100) // 25)))


@pytest.mark.parametrize("wrap", [lambda x: [x], list, tuple, np.ndarray.tolist])
def test_a_batch_may_be_wrapped_in_a_list_or_be_a_list_of_rows(wrap):
    assert_right(PCA(2).fit(map(wrap, BATCHES)), X)


@pytest.mark.parametrize("make", [np.copy, pd.DataFrame])
def test_delayed_batches_are_computed_one_by_one(make):
    delayed = [dask.delayed(make)(x) for x in BATCHES]
    for data in (delayed, iter(delayed), dask.delayed(make)(X)):
        pca = PCA(2).fit(data)
        assert_right(pca, X)
    scores = np.vstack(list(pca.transform(delayed)))
    np.testing.assert_allclose(scores, centred(X) @ pca.components_.T, atol=1e-12)
