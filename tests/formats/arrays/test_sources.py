import os
import shutil

import dask
import dask.array as da
import numcodecs
import numpy as np
import pytest
import zarr
from safetensors.numpy import save_file
from scipy import sparse
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred, correlated, save_zarr

X = correlated(1030, 12)


def zarr_with(**options):
    return lambda: save_zarr("x.zarr", X, **options)


def npy_with(array):
    return lambda: np.save("x.npy", array) or "x.npy"


def zipped():
    return shutil.make_archive("x.zarr", "zip", ".", save_zarr("x.zarr", X))


def in_group():
    group = zarr.open_group("g.zarr", mode="w")
    group["deep/x"], group["labels"] = X, np.arange(5)
    return "g.zarr"


def npy_files():
    os.mkdir("parts")
    for number, piece in enumerate(np.array_split(X, 11)):
        np.save(f"parts/part.{number}.npy", piece)
    return "parts"


def unknown_lengths():
    padded = da.from_array(np.r_[np.full((150, 12), -99.0), X], (100, 5))
    return padded[padded[:, 0] > -99]


SOURCES = {
    "zarr 3": zarr_with(),
    "zarr 2": zarr_with(zarr_format=2),
    "zarr 2, Fortran": zarr_with(zarr_format=2, order="F", chunks=(64, 5)),
    "zarr 2, filtered": zarr_with(zarr_format=2, filters=numcodecs.Shuffle(8)),
    "blosc": zarr_with(compressors=BloscCodec()),
    "gzip and checksum": zarr_with(compressors=[GzipCodec(), Crc32cCodec()]),
    "transposed, big-endian": zarr_with(
        filters=TransposeCodec(order=(1, 0)), serializer=BytesCodec(endian="big"), compressors=None
    ),
    "sharded": zarr_with(chunks=(50, 4), shards=(200, 12)),
    "chunks of columns": zarr_with(chunks=(1030, 1)),
    "zipped": zipped,
    "in a group": in_group,
    "open zarr array": lambda: zarr.open_array(save_zarr("x.zarr", X), mode="r"),
    "zarr in memory": lambda: zarr.array(X, chunks=(100, 12)),
    "npy": npy_with(X),
    "npy, Fortran, big-endian": npy_with(np.asfortranarray(X.astype(">f8"))),
    "npy, three axes": npy_with(X.reshape(-1, 3, 4)),
    "npz": lambda: np.savez("x.npz", x=X, y=X[:, 0]) or "x.npz",
    "npz, compressed": lambda: np.savez_compressed("x.npz", X) or "x.npz",
    "npz, compressed, Fortran": lambda: np.savez_compressed("x.npz", X.T.copy().T) or "x.npz",
    "npz, sparse": lambda: sparse.save_npz("x.npz", sparse.csr_array(X)) or "x.npz",
    "safetensors": lambda: save_file({"x": X}, "x.safetensors") or "x.safetensors",
    "npy folder": npy_files,
    "npy glob": lambda: npy_files() + "/*.npy",
    "npy list": lambda: [f"{folder}/part.{n}.npy" for folder in [npy_files()] for n in range(11)],
    "memmap": lambda: np.load(npy_with(X)(), mmap_mode="r"),
    "strided": lambda: X.repeat(2, axis=1)[:, ::2],
    "list of batches": lambda: np.array_split(X, 4),
    "dask": lambda: da.from_array(X, ((0, 500, 0, 1, 529), (7, 5))),
    "dask, three axes": lambda: da.from_array(X.reshape(-1, 3, 4), (200, 2, 3)),
    "dask, unknown lengths": unknown_lengths,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_the_same_model_and_scores(kind):
    data = SOURCES[kind]()
    pca = PCA(5).fit(data)
    assert_right(pca, X)
    expected = centred(X) @ pca.components_.T
    pca.write_scores(data, "scores.zarr")
    pca.write_scores(data, "scores.npy")
    for scores in (pca.transform(data), zarr.open_array("scores.zarr")[:], np.load("scores.npy")):
        np.testing.assert_allclose(np.asarray(scores), expected, atol=1e-12)


def test_shared_upstream_work_is_done_once():
    calls = []
    whole = da.from_delayed(dask.delayed(lambda: calls.append(1) or X)(), X.shape, X.dtype)
    assert_right(PCA(3).fit(whole.rechunk((10, 12)) * 1.0), X)
    assert len(calls) == 1


def test_columns_and_weights_by_position_are_remembered():
    weights = np.arange(len(X)) % 3
    stored = np.column_stack([weights, X])
    pca = PCA(3).fit(streampca.open(stored, weights=0, exclude=[1]))
    assert_right(pca, X[:, 1:].repeat(weights, axis=0))
    np.testing.assert_allclose(pca.transform(stored), pca.transform(X[:, 1:]), atol=1e-13)
    with pytest.raises(StreamPCAError, match="features"):
        pca.transform(X)


def test_masked_cells_are_missing():
    masked = np.ma.masked_greater(X, 6.0)
    assert_right(PCA(3, missing="drop").fit(masked), X[~masked.mask.any(axis=1)])


@pytest.mark.parametrize("kind", ["zarr 3", "zarr 2", "blosc", "gzip and checksum", "sharded"])
@pytest.mark.parametrize("size", [0, 500])
def test_a_truncated_chunk_is_an_error(kind, size):
    path = SOURCES[kind]()
    os.truncate(f"{path}/{'2.0' if kind == 'zarr 2' else 'c/2/0'}", size)
    with pytest.raises(StreamPCAError, match="x.zarr, (chunk|shard) "):
        PCA(2).fit(path)


def test_a_chunk_of_another_size_is_an_error():
    save_zarr("x.zarr", X), save_zarr("y.zarr", X, chunks=(50, 12))
    shutil.copy("y.zarr/c/0/0", "x.zarr/c/4/0")
    with pytest.raises(StreamPCAError, match="c/4/0"):
        PCA(2).fit("x.zarr")


def test_a_group_with_several_arrays_lists_them():
    zarr.open_group(in_group(), mode="a")["other"] = X[:, :3]
    with pytest.raises(StreamPCAError, match="deep/x, other"):
        PCA(2).fit("g.zarr")
    assert_right(PCA(2).fit(streampca.open("g.zarr", key="other")), X[:, :3])


def test_an_array_that_vanishes_is_not_read_as_fill_values():
    scores = PCA(2).fit(X).transform(save_zarr("x.zarr", X))
    shutil.rmtree("x.zarr")
    with pytest.raises(StreamPCAError, match="x.zarr: changed"):
        scores.compute()


def test_an_output_cannot_replace_what_a_dask_array_reads():
    PCA(2).fit(X).write_scores(X, "s.zarr")
    lazy = da.from_zarr("s.zarr") + 1
    with pytest.raises(StreamPCAError, match="overlaps"):
        PCA(1).fit(lazy).write_scores(lazy, "s.zarr", overwrite=True)


def test_an_output_cannot_replace_a_file_that_an_iterator_names():
    np.save("a.npy", X), np.save("b.npy", X)
    with pytest.raises(StreamPCAError, match="overlaps"):
        PCA(2).fit(X).write_scores(iter(["a.npy", "b.npy"]), "b.npy", overwrite=True)
    np.testing.assert_array_equal(np.load("b.npy"), X)


def test_written_scores_carry_a_checksum():
    PCA(2).fit(X).write_scores(X, "scores.zarr")
    with open("scores.zarr/c/0/0", "r+b") as chunk:
        chunk.write(b"flip")
    with pytest.raises(ValueError, match="checksum"):
        zarr.open_array("scores.zarr")[:]
