"""The compiled kernel gives the sums of an independent calculation, for every kind of dense row."""

import subprocess
import sys
import tracemalloc
from functools import cache, partial

import numpy as np
import pytest

from streampca import PCA, StreamPCAError
from streampca.core.cells import BadCell
from streampca.core.compiled import machine, strips
from streampca.core.compiled.code import Code
from streampca.core.cores import lending_cores
from streampca.core.kernels import compiled
from streampca.core.kernels.accumulator import Accumulator, working_bytes
from streampca.core.kernels.compiled import CompiledKernel
from streampca.core.kernels.precision import FastProducts
from streampca.core.kernels.protocol import SumsWanted
from streampca.solvers import refine
from tests.reference import correlated

pytestmark = pytest.mark.skipif(not machine.vector_bytes(), reason="needs AVX2")


@pytest.fixture
def every_job_is_large(monkeypatch):
    monkeypatch.setattr(compiled, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(refine, "_WORTH_FAST_PRODUCTS", 0)


def summed(X, missing="error", *, weights=None, block=1000, fast=None, alone=True):
    """With `alone`, there is no other kernel to fall back on."""
    kernels = [CompiledKernel] if alone else None
    sums = Accumulator(X.shape[1], missing, fast=fast, compiled=True, kernels=kernels)
    for start in range(0, len(X), block):
        rows = slice(start, start + block)
        sums.add(X[rows], None if weights is None else weights[rows])
    return sums.result()


def exact(X, weights=None):
    """Return the mean, and the products with each gap at its column's mean."""
    weights = np.ones(len(X), np.longdouble) if weights is None else weights.astype(np.longdouble)
    Z, present, mean = X.astype(np.longdouble), ~np.isnan(X), 0
    for _ in range(2):
        step = weights @ np.where(present, Z, 0) / np.maximum(weights @ present, 1e-300)
        Z, mean = np.where(present, Z - step, 0), mean + step
    return mean.astype(float), ((Z.T * weights) @ Z).astype(float)


def assert_sums(scatter, X, weights=None, tolerance=1e-14):
    mean, products = exact(X, weights)
    sizes = np.sqrt(products.diagonal())
    found = scatter.products * np.outer(scatter.unit, scatter.unit)
    assert (np.abs(found - products) <= tolerance * np.outer(sizes, sizes)).all()
    spread = sizes / np.sqrt(scatter.weight)
    assert (np.abs(scatter.mean - mean) <= 1e-14 * (np.abs(mean) + spread)).all()
    assert scatter.rows == len(X)


def rows(length=1500, width=21, dtype="f8", offset=100):
    rng = np.random.default_rng(width)
    mixed = rng.standard_normal((length, width)) + 3 * rng.standard_normal((length, 1))
    return (4 * mixed + offset).astype(dtype)


def with_gaps(X, share):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "?", "i2", "u4"])
def test_every_type(dtype):
    X = rows() > 100 if dtype == "?" else rows(dtype=dtype, offset=0 if dtype[0] == "i" else 150)
    assert_sums(summed(X), X)


@pytest.mark.parametrize("width", [1, 7, 8, 9, 16, 17, 24, 25, 47, 48, 49, 100])
@pytest.mark.parametrize("dtype", ["f8", "u1"])
def test_every_width_and_ragged_blocks(width, dtype):
    X = rows(600, width, dtype)
    assert_sums(summed(X, block=263), X)


@pytest.mark.parametrize("layout", ["by column", "reversed", "every other", "unaligned"])
def test_any_layout(layout):
    X = rows(width=40)
    X = {
        "by column": np.asfortranarray(X),
        "reversed": X[::-1, ::-1],
        "every other": X[::2, ::2],
        "unaligned": np.frombuffer(b"x" + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
    }[layout]
    assert_sums(summed(X), X)


@pytest.mark.parametrize("missing", ["error", "mean"])
@pytest.mark.parametrize("kind", ["far from zero", "sorted", "jump", "walk"])
def test_the_shift_follows_the_rows(kind, missing):
    X = rows(6000, 9, offset=1e9)
    if kind == "sorted":
        X += 1e3 * np.arange(len(X))[:, None]
    elif kind == "jump":
        X[300:, 2] += 1e8
    elif kind == "walk":
        X += rows(6000, 9, offset=0).cumsum(axis=0)
    X = with_gaps(X, 0.2) if missing == "mean" else X
    assert_sums(summed(X, missing, block=5000), X)


def test_a_long_sum_of_equal_terms():
    X = np.tile([[0.1], [-0.7]], (75_000, 8))
    np.testing.assert_allclose(summed(X, block=len(X)).products, 0.16 * len(X), rtol=1e-14)


@pytest.mark.parametrize("share", [0, 0.3, 0.99])
def test_a_constant_column_has_no_variance(share):
    X = rows(3000)
    X[:, 3] = 0.1
    scatter = summed(with_gaps(X, share), "mean")
    assert scatter.squares[3] == 0
    assert scatter.mean[3] == 0.1


@pytest.mark.parametrize("share", [0, 0.02, 0.6])
@pytest.mark.parametrize("weighing", ["none", "uneven", "one heavy row"])
def test_gaps_and_weights(share, weighing):
    X, weights = with_gaps(rows(), share), np.random.default_rng(2).lognormal(size=1500)
    if weighing == "one heavy row":
        X[700], weights[700] = 500, 1e9
    weights = None if weighing == "none" else weights
    halves = [
        summed(X[half], "mean", weights=None if weights is None else weights[half], block=333)
        for half in (slice(600), slice(600, None))
    ]
    scatter = halves[0] + halves[1]
    assert_sums(scatter, X, weights)
    assert scatter.filled == np.isnan(X).sum()


@pytest.mark.parametrize("compiled", [False, True])
def test_the_estimate_covers_the_squares_with_gaps_in_a_very_heavy_row(compiled):
    X, weights = rows(600, 9), np.random.default_rng(2).lognormal(size=600)
    X[10, :2], weights[10] = np.nan, 1e12
    X[300:] += 50
    sums = Accumulator(9, "mean", compiled=compiled)
    for half in (slice(300), slice(300, None)):
        sums.add(X[half], weights[half])
    scatter = sums.result()
    errors = np.abs(scatter.squares - exact(X, weights)[1].diagonal())
    assert (errors < scatter.error_scale()).all()


@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
def test_empty_columns_are_left_out(missing):
    X = rows(width=60)
    X[:, [0, 5, 6, 30, 59]] = np.nan
    scatter = summed(X, missing)
    assert_sums(scatter, X)
    assert list(np.flatnonzero(scatter.empty)) == [0, 5, 6, 30, 59]


@pytest.mark.parametrize("block", [700, 4000])
def test_a_column_that_begins_late_or_ends_early(block):
    X = rows(4000)
    X[:2100, 4] = X[:3333, 9] = X[1000:, 11] = np.nan
    assert_sums(summed(X, "mean", block=block), X)
    X[:, 11] = 1.0
    dropping = summed(X, "drop", block=block, alone=False)
    assert_sums(dropping, X[3333:])
    assert dropping.dropped == 3333
    with pytest.raises(BadCell):
        summed(X, block=block, alone=False)


@pytest.mark.parametrize("weighted", [False, True])
def test_rows_with_gaps_are_dropped(weighted):
    X, weights = with_gaps(rows(3000), 0.01), 1.0 + np.arange(3000) % 3 * weighted
    X[:, 5] = np.nan
    whole = ~np.isnan(np.delete(X, 5, axis=1)).any(axis=1)
    scatter = summed(X, "drop", weights=weights if weighted else None)
    assert_sums(scatter, X[whole], weights[whole])
    assert scatter.dropped == (~whole).sum()


@pytest.mark.parametrize("dtype", ["i1", "u1"])
@pytest.mark.parametrize("in_integers", [False, True])
def test_the_extremes_of_bytes(dtype, in_integers, monkeypatch):
    if not in_integers:
        monkeypatch.setattr(machine, "multiplies_bytes", lambda: False)
    ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    X = ends[(rows(1031, 35) > 112).astype(int)]
    assert_sums(summed(X), X)


def test_spare_cores_give_the_same_bits(monkeypatch):
    monkeypatch.setattr("streampca.core.compiled.sums._LEAST_SHARE", 1)
    X = (with_gaps(rows(3000, 100), 0.001) + np.arange(3000)[:, None] / 10).astype("f4")
    for missing in ["mean", "drop"]:
        job = partial(summed, X, missing, block=3000, fast=FastProducts(count=1))
        with lending_cores(3):
            shared = job()
        np.testing.assert_array_equal(shared.products, job().products)


@pytest.mark.parametrize("size", [1e-200, 1e140])
def test_extreme_values_go_to_another_kernel(size):
    X = rows(offset=0)
    X[:, 2] *= size
    scatter = summed(X, alone=False)
    spread = scatter.unit[2] * np.sqrt(scatter.squares[2] / len(X))
    np.testing.assert_allclose(spread / size, (X[:, 2] / size).std(), rtol=1e-13)


@pytest.mark.usefixtures("every_job_is_large")
@pytest.mark.parametrize(
    ("value", "missing"),
    [(np.nan, "error"), (np.inf, "error"), (-np.inf, "mean"), (np.inf, "drop")],
)
@pytest.mark.parametrize("row", [0, 2345, 2999])
def test_a_bad_cell_is_named(value, missing, row):
    X = rows(3000, dtype="f4")
    X[row, 20] = value
    with pytest.raises(StreamPCAError, match=rf"row {row:,}\b"):
        PCA(1, missing=missing).fit(X)


@pytest.mark.parametrize("length", [256, 4096])
def test_float32_errors_stay_within_their_estimate_on_values_that_repeat(length):
    sizes = np.random.default_rng(0).uniform(1, 2, 200).astype("f4")
    X = np.outer((-1) ** np.arange(length), sizes).astype("f4")
    X[:, -20:] = rows(length, 20, offset=0)  # so that some variance is left over
    scatter = summed(X, fast=FastProducts(count=1), block=length)
    assert scatter.in_float32
    Z, estimate = X - X.mean(axis=0, dtype=float), scatter.error_scale()
    assert ((scatter.products - Z.T @ Z) ** 2 < np.outer(estimate, estimate)).all()


@pytest.mark.usefixtures("every_job_is_large")
@pytest.mark.parametrize(("count", "share"), [(3, 0), (3, 0.05), (20, 0), (None, 0)])
def test_a_fit_keeps_the_promise_in_one_pass_on_any_threads(count, share):
    X = with_gaps(correlated(20_000, 48, decay=0.8, offset=50, dtype="f4"), share)
    pca, other = (PCA(count, missing="mean", n_jobs=jobs).fit(X) for jobs in (1, 2))
    Z = np.nan_to_num(X - np.nanmean(X, axis=0, dtype=float))
    expected = np.linalg.svd(Z, compute_uv=False)[:count]
    np.testing.assert_allclose(pca.singular_values_**2, expected**2, rtol=1e-6 if count else 1e-7)
    np.testing.assert_array_equal(pca.components_, other.components_)
    assert pca.n_passes_ == 1


@pytest.mark.parametrize(
    ("model", "lacks"),
    [("haswell", ("avx512", "vnni")), ("alderlake", ("avx512",)), ("skylake-avx512", ("vnni",))],
)
@pytest.mark.parametrize("kind", ["u1", "i1", "f2", "float32 products", "f8"])
def test_other_processors_give_the_same_bits(model, lacks, kind, monkeypatch):
    X, weights, fast = rows(width=53, offset=0), None, None
    if kind[0] == "f":
        X, weights = with_gaps(X, 0.05), 1.0 + np.arange(len(X)) % 3
        X[:, 30] = np.nan
    if kind == "float32 products":
        kind, fast = "f4", FastProducts(count=1)
    X = (X + 128 * (kind == "u1")).astype(kind)
    here = summed(X, "mean", weights=weights, fast=fast)
    features = machine.processor()[1].copy()
    features.update({name: False for name in features if any(part in name for part in lacks)})
    monkeypatch.setattr(machine, "processor", lambda: (model, features))
    monkeypatch.setattr(strips, "_compile", cache(strips._compile.__wrapped__))
    there = summed(X, "mean", weights=weights, fast=fast)
    assert there.in_float32 == (fast is not None)
    assert_sums(there, X, weights, tolerance=3e-7 if fast else 1e-14)
    np.testing.assert_array_equal(there.products, here.products)


def test_a_processor_without_vectors_uses_the_other_kernels(monkeypatch):
    monkeypatch.setattr(machine, "processor", lambda: ("", {}))
    monkeypatch.delattr(strips, "_compile")
    assert_sums(summed(rows(), alone=False), rows())


@pytest.mark.parametrize("missing", ["error", "mean"])
def test_its_memory_is_declared(missing):
    X = rows(700, 600, "f4") + np.arange(700, dtype="f4")[:, None]
    X = with_gaps(X, 0.01) if missing == "mean" else X
    X[:, ::100] = np.nan
    summed(X[:, :20], missing)  # compiles
    tracemalloc.start()
    summed(X, missing)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < working_bytes(SumsWanted(width=600, missing=missing, compiled=True), len(X))


def test_a_small_job_compiles_nothing():
    script = (
        "import sys, numpy as np; from streampca import Moments;"
        "Moments.of(np.ones((50_000, 64))); assert 'llvmlite' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("folder", ["sound", "damaged", "absent"])
def test_kept_machine_code_is_used_only_if_it_is_whole(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_KEPT_IN", tmp_path / "a/b" if folder == "absent" else tmp_path)
    doubling = Code(1)
    doubling.finish(doubling.arguments[0] * 2)
    assert doubling.compile()(4) == 8
    kept = list(tmp_path.iterdir())
    assert len(kept) == (folder != "absent")
    if folder == "damaged":
        kept[0].write_bytes(kept[0].read_bytes()[:100])
    elif folder == "sound":
        monkeypatch.delattr(machine, "_save")
    assert doubling.compile()(5) == 10
