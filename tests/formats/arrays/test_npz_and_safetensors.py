"""Files of several named arrays: which one is read, and what is refused."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from safetensors.numpy import save_file

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, correlated

X = correlated(400, 6)
WRITERS = {
    "x.npz": lambda path, arrays: np.savez(path, **arrays),
    "small.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "x.safetensors": lambda path, arrays: save_file(arrays, path),
}


@pytest.mark.parametrize("path", WRITERS)
def test_a_key_chooses_among_several_arrays(path, cli):
    WRITERS[path](path, {"ids": np.arange(400), "train": X, "test": X[:50] * 2})
    assert "several arrays: test, train" in cli("fit", path, "-o", "m.npz", code=2).stderr
    cli("fit", path, "--key", "train", "-k", 2, "-o", "m.npz")
    assert_right(streampca.load("m.npz"), X)


@pytest.mark.parametrize("path", WRITERS)
def test_a_file_that_is_cut_short_is_refused(path):
    WRITERS[path](path, {"x": X})
    os.truncate(path, os.path.getsize(path) - 100)
    with pytest.raises(StreamPCAError, match=path):
        PCA(2).fit(path)


def test_a_compressed_array_is_read_across_its_stored_order():
    cube = X.T.reshape(2, 3, 400)
    np.savez_compressed("x.npz", np.ascontiguousarray(cube))
    assert_right(PCA(2).fit(streampca.open("x.npz", sample_dims=[2])), X)


def test_bfloat16_is_read_exactly():
    short = X.astype(ml_dtypes.bfloat16)
    save_file({"x": short}, "x.safetensors", metadata={"format": "pt"})
    pca = PCA(2).fit(X)
    expected = pca.transform(short.astype(np.float32))
    np.testing.assert_allclose(pca.transform("x.safetensors").compute(), expected, atol=1e-5)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_sparse_matrix_is_read(layout, compressed):
    values = np.where(X > 0, X, 0)
    scipy.sparse.save_npz("x.npz", scipy.sparse.coo_array(values).asformat(layout), compressed)
    assert_right(PCA(2).fit("x.npz"), values)


class LeavesATrace:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("key", [None, "x"])
def test_objects_are_never_unpickled(key):
    np.savez("x.npz", x=np.full((3, 2), LeavesATrace()))
    with pytest.raises(StreamPCAError, match="Python objects"):
        PCA(1).fit(streampca.open("x.npz", key=key))
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("model", ["a.npz", "z.npz"])
def test_a_model_among_the_data_is_no_data(model):
    Path("in").mkdir()
    np.savez("in/part-1.npz", X[:100])
    np.savez_compressed("in/part-2.npz", X[100:])
    PCA(2).fit(X).save(f"in/{model}")
    assert_right(PCA(2).fit("in"), X)
