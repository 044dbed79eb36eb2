"""Seeded fits of every kind, each compared with an SVD of data centred in long double.

The full form is `python -m tests.proof.differential --cases 10000`.
"""

import argparse
import os
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse

import streampca
from streampca.errors import ConvergenceError
from tests.reference import centred, save_zarr

DTYPES = ("float64", "float64", "float32", "float32", "float16", "int64", "int16", "uint8")
SPECTRA = ("steep", "gentle", "flat", "repeated", "singular", "scaled columns")
TABLES = ("frame", "parquet", "csv")
SOURCES = ("numpy", "npy", "zarr", "sparse", "dask", "batches", *TABLES)
# One case in so many is large enough for the compiled loops and for products in float32.
LARGE_EVERY = 100


@dataclass(frozen=True, kw_only=True)
class Case:
    seed: int
    rows: int
    width: int
    count: int
    dtype: str
    offset: float
    spectrum: str
    order: str
    burst: bool
    solver: str
    standardize: bool
    weighted: bool
    missing: str
    filtered: bool
    source: str


def draw_case(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    is_large = seed % LARGE_EVERY == LARGE_EVERY - 1
    rows = int(rng.integers(60_000, 120_000) if is_large else 12 * 100 ** rng.random())
    width = int(rng.integers(40, 100) if is_large else 2 * 40 ** rng.random())
    dtype = pick(*DTYPES)
    source = pick("numpy", "npy", "zarr", "parquet") if is_large else pick(*SOURCES)
    if dtype == "float16" and source in ("sparse", "csv"):  # neither can hold it
        dtype = "float32"
    offsets = {"float64": (0, 10, 1e4, 1e9), "float32": (0, 10, 1e4), "int64": (0, 1e6, 1e17)}
    solvers = ["auto", "covariance"]
    if source != "batches":
        solvers += ["iterative"] if is_large else ["iterative", "gram"]
    return Case(
        seed=seed,
        rows=rows,
        width=width,
        count=int(rng.integers(1, min(rows // 6, width) + 1)),
        dtype=dtype,
        offset=pick(*offsets.get(dtype, (0, 100))),
        spectrum=pick(*SPECTRA),
        order=pick("random", "sorted"),
        burst=pick(False, False, True),
        solver=pick(*solvers),
        standardize=pick(False, False, True),
        weighted=pick(False, False, True),
        missing=pick("error", "drop", "mean") if dtype.startswith("float") else "error",
        filtered=pick(False, False, True),
        source=source,
    )


def make_values(case, rng):
    steps = np.arange(case.width)
    spreads = {
        "steep": 1e-7 ** (steps / case.width),
        "repeated": 0.5 ** (steps // 3),
        "singular": 0.8**steps * (steps <= case.width // 2),
        "flat": np.ones(case.width),
    }
    rotation = np.linalg.qr(rng.standard_normal((case.width, case.width)))[0]
    values = rng.standard_normal((case.rows, case.width)) * spreads.get(case.spectrum, 0.9**steps)
    values = values @ rotation
    if case.spectrum == "scaled columns":
        values *= 10.0 ** rng.uniform(-5, 0, case.width)
    if case.order == "sorted":
        values = values[np.argsort(values[:, 0])]
    if case.burst:
        start = rng.integers(case.rows)
        burst = values[start : start + case.rows // 20 + 1, rng.integers(case.width)]
        burst[:] = 327.67 * (-1.0) ** np.arange(len(burst))
    if not case.dtype.startswith("float"):
        limits = np.iinfo(case.dtype)
        whole = np.round(20 * values).astype(np.int64) + int(case.offset)
        return whole.clip(limits.min, limits.max).astype(case.dtype)
    values = (values + case.offset).astype(case.dtype)
    if case.missing != "error":
        share = 0.2 / case.width if case.missing == "drop" else 0.1
        gaps = rng.random(values.shape) < share
        gaps[:8] = False  # some rows always count in full
        values[gaps] = np.nan
    return values


def as_source(case, values, weights, chosen, rng):
    """Return the input, the same with only the chosen rows, and the `sample_weight`."""
    if case.source in TABLES:
        frame = pd.DataFrame(values).add_prefix("x").assign(w=weights, group=chosen.astype(int))
        if case.source == "parquet":
            frame.to_parquet("x.parquet", row_group_size=int(rng.integers(1, 5) * case.rows // 4))
        elif case.source == "csv":  # float32 is written with all the digits of its float64
            as_written = frame.astype(dict.fromkeys(frame.select_dtypes("float32"), float))
            as_written.to_csv("x.csv", index=False)
        return streampca.open(
            frame if case.source == "frame" else f"x.{case.source}",
            columns="x*",
            weights="w" if case.weighted else None,
            where=[("group", "==", 1)] if case.filtered else None,
        ), None
    chunks = (int(rng.integers(case.rows // 4, case.rows)), case.width // int(rng.integers(1, 3)))
    makers = {
        "numpy": lambda: values,
        "npy": lambda: np.save("x.npy", values) or "x.npy",
        "zarr": lambda: save_zarr(
            "x.zarr", values, chunks, overwrite=True, config={"write_empty_chunks": True}
        ),
        "sparse": lambda: sparse.csr_matrix(values),
        "dask": lambda: da.from_array(values, chunks),
        "batches": lambda: iter(np.array_split(values, 5)),
    }
    data = streampca.open(makers[case.source](), where=chosen if case.filtered else None)
    return data, weights[chosen] if case.weighted else None


def as_counted(case, values, weights):
    """Return the rows as the fit must see them: without gaps, and each as often as its weight."""
    rows = np.repeat(values, weights, axis=0).astype(np.longdouble)
    if case.missing == "drop":
        return rows[~np.isnan(rows).any(axis=1)]
    rows -= rows[0]  # so that a mean is not rounded at the offset
    return np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows)


def check(case):
    """Fit one case, and return the largest error of a variance, or None if it may be refused."""
    rng = np.random.default_rng([case.seed, 1])
    values = make_values(case, rng)
    weights = rng.integers(0, 4, case.rows) if case.weighted else np.ones(case.rows, int)
    chosen = rng.random(case.rows) < 0.7 if case.filtered else np.ones(case.rows, bool)
    weights[:8], chosen[:8] = 1, True
    exact = centred(as_counted(case, values[chosen], weights[chosen]), standardize=case.standardize)
    variances = np.linalg.svd(exact, compute_uv=False) ** 2 / (len(exact) - 1)
    largest, variances = variances[0], variances[: case.count]

    data, sample_weight = as_source(case, values, weights, chosen, rng)
    pca = streampca.PCA(
        case.count, solver=case.solver, standardize=case.standardize, missing=case.missing
    )
    try:
        pca.fit(data, sample_weight=sample_weight)
    except ConvergenceError:
        if case.solver == "iterative" and variances[-1] < 1e-9 * largest:
            return None  # the docs say that it refuses these
        raise

    promised = variances > largest * (1e-9 if case.source == "batches" else 1e-18)
    errors = np.abs(pca.explained_variance_ - variances)[promised] / variances[promised]
    assert errors.max(initial=0) <= 1e-6, errors
    if case.dtype not in ("float16", "float32") and pca.solver_ != "iterative":
        strong = variances[promised] > 1e-6 * largest
        assert errors[strong].max(initial=0) <= 1e-9, errors
    axes = pca.components_
    np.testing.assert_allclose(axes @ axes.T, np.eye(case.count), atol=1e-9)
    along_axes = np.sum((exact @ axes.T) ** 2, axis=0) / (len(exact) - 1)
    np.testing.assert_allclose(along_axes, variances, rtol=1e-6, atol=1e-12 * largest)
    return errors.max(initial=0)


def run(cases, first=0):
    """In the working directory. Return what happened how often, and the largest error."""
    seen, worst = Counter(), 0.0
    for seed in range(first, first + cases):
        case = draw_case(seed)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", streampca.DataWarning)
                error = check(case)
        except Exception as failure:
            print(f"{case}\n  {type(failure).__name__}: {str(failure).strip()[:300]}", flush=True)
            seen["failed"] += 1
        else:
            seen["refused, as documented" if error is None else "right"] += 1
            worst = max(worst, error or 0.0)
    return seen, worst


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        seen, worst = run(**vars(parser.parse_args()))
    print(f"{dict(seen)}; the largest error of a variance is {worst:.1e}")
    raise SystemExit(bool(seen["failed"]))
