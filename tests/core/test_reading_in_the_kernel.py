"""Rows that the kernel reads from a file by itself give the very bits of rows that it is given."""

import os

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

import streampca
from streampca import PCA, StreamPCAError
from streampca.core.compiled import machine, sums
from streampca.core.kernels import compiled
from streampca.core.kernels.accumulator import Accumulator
from streampca.solvers import refine, steps

pytestmark = pytest.mark.skipif(
    not machine.vector_bytes() or os.name != "posix", reason="needs AVX2 and pread"
)

ROWS, WIDTH = 300_123, 24


@pytest.fixture(autouse=True)
def _many_blocks_of_a_large_job(monkeypatch):
    monkeypatch.setattr(compiled, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(refine, "_WORTH_FAST_PRODUCTS", 0)
    monkeypatch.setattr(steps, "block_rows", lambda wanted, dtype: 6144)
    monkeypatch.setattr(steps, "_AT_ONE_CALL_BYTES", 3 << 20)


@pytest.fixture
def taken(monkeypatch):
    """The number of rows that the kernel has read at each call."""
    counts, read_and_add = [], sums.read_and_add

    def counted(*arguments, **addresses):
        counts.append(read_and_add(*arguments, **addresses))
        return counts[-1]

    monkeypatch.setattr(sums, "read_and_add", counted)
    return counts


def plain(dtype="f4", rows=ROWS):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, WIDTH)) * 20 / np.arange(1, WIDTH + 1)
    return (X + 120).astype(dtype)


def drifting():
    """Its mean runs away from any shift, which must move again and again."""
    return plain("f8") + np.exp(np.linspace(0, 12, ROWS))[:, None]


def with_rare_gaps():
    X = plain()
    X[np.random.default_rng(1).integers(ROWS, size=9), np.arange(9)] = np.nan
    return X


def with_a_column_that_begins_late():
    X = plain()
    X[:50_001, 3] = np.nan
    return X


def with_a_huge_value():
    X = plain()
    X[100_000, 5] = 1e30
    return X


def assert_same_bits_as_from_blocks(fit, monkeypatch):
    found = fit()
    with monkeypatch.context() as patch:
        patch.setattr(Accumulator, "reads_files", False)
        expected = fit()
    assert found.n_samples_ == expected.n_samples_
    for name in ("mean_", "explained_variance_", "components_"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i2"])
def test_every_type_gives_the_true_variances(dtype, taken):
    X = plain(dtype, rows=2 * ROWS)
    np.save("x.npy", X)
    found = PCA(3).fit("x.npy")
    assert sum(taken) > len(X) / 2
    expected = np.linalg.eigvalsh(np.cov(X.astype(float).T))[::-1]
    np.testing.assert_allclose(found.explained_variance_, expected[:3], rtol=1e-6)
    assert found.n_samples_ == len(X)


@pytest.mark.parametrize("missing", ["mean", "drop"])
@pytest.mark.parametrize(
    "make", [plain, drifting, with_rare_gaps, with_a_column_that_begins_late, with_a_huge_value]
)
def test_wherever_the_loop_stops_the_bits_are_the_same(make, missing, taken, monkeypatch):
    np.save("x.npy", make())
    assert_same_bits_as_from_blocks(lambda: PCA(3, missing=missing).fit("x.npy"), monkeypatch)
    assert sum(taken)


def test_sums_that_fill_up_are_ended_at_the_same_row(taken, monkeypatch):
    monkeypatch.setattr(sums, "_STRIPS_IN_TOTAL", 100)
    np.save("x.npy", plain())
    assert_same_bits_as_from_blocks(lambda: PCA(3).fit("x.npy"), monkeypatch)
    assert sum(taken)


def test_the_short_end_of_a_file_is_joined_to_the_small_file_after_it(taken, monkeypatch):
    lengths = [4 * 12_288 + 7, 300, 5 * 12_288 + 5000, 11, 9 * 12_288 + 100, 12_288]
    pieces = np.split(plain(), np.cumsum(lengths))
    paths = [f"{number}.npy" for number in range(len(pieces))]
    for path, piece in zip(paths, pieces, strict=True):
        np.save(path, piece)
    assert_same_bits_as_from_blocks(lambda: PCA(3).fit(paths), monkeypatch)
    assert sum(taken)


def save_hdf5(path, X):
    with h5py.File(path, "w") as file:
        file["X"] = X


@pytest.mark.parametrize(
    ("path", "save"),
    [
        ("images.npy", lambda path, X: np.save(path, X.reshape(-1, 2, 3, 4))),
        ("x.h5", save_hdf5),
        ("x.safetensors", lambda path, X: save_file({"X": X}, path)),
    ],
)
def test_other_uncompressed_arrays_are_read_so_too(path, save, taken):
    save(path, plain())
    found = PCA(3).fit(path)
    assert sum(taken)
    np.save("x.npy", plain())
    np.testing.assert_array_equal(found.components_, PCA(3).fit("x.npy").components_)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (np.asfortranarray, {}),
        (lambda X: X.astype(">f4"), {}),
        (np.asarray, {"columns": [5, 1, *range(8, 20)]}),
        (np.asarray, {"na_values": [120]}),
    ],
)
def test_rows_that_are_not_used_as_they_lie_are_never_read_so(stored, options, taken):
    np.save("x.npy", stored(plain()))
    PCA(3, missing="mean").fit(streampca.open("x.npy", **options))
    assert not taken


def test_rows_with_weights_are_never_read_so(taken):
    np.save("x.npy", plain())
    PCA(3).fit("x.npy", sample_weight=1.0 + np.arange(ROWS) % 3)
    assert not taken


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_cell_is_named_by_its_row(bad, taken):
    X = plain()
    X[250_007, 4] = bad
    np.save("x.npy", X)
    with pytest.raises(StreamPCAError, match=r"x\.npy, row 250,007"):
        PCA(3, n_jobs=1).fit("x.npy")
    assert sum(taken)


def test_a_file_that_is_cut_short_meanwhile_is_refused(monkeypatch):
    np.save("x.npy", plain())
    read_and_add = sums.read_and_add

    def after_a_cut(rows, *arguments, **addresses):
        os.truncate("x.npy", rows.offset + 1_000_000)
        return read_and_add(rows, *arguments, **addresses)

    monkeypatch.setattr(sums, "read_and_add", after_a_cut)
    with pytest.raises(StreamPCAError, match=r"x\.npy.*changed"):
        PCA(3, n_jobs=1).fit("x.npy")
