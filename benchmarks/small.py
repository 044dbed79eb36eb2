"""Calls so small that fixed costs are all that counts, against scikit-learn in the same process."""

import pickle
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import sklearn.decomposition

import streampca

ONE_ROW_TARGET = 3
# The contenders take turns, so that a busy moment of the machine slows both.
_TURNS, _CALLS_IN_TURN = 20, 25


def cases(estimator: type) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield the name of each case, and the call that is to be timed."""
    random = np.random.default_rng(0)
    wide = random.random((2000, 320))
    names = [f"x{number}" for number in range(320)]
    inputs = {
        "float64": wide,
        "float32": wide.astype(np.float32),
        "pandas": pd.DataFrame(wide, columns=names),
        "Polars": pl.DataFrame(wide, schema=names),
    }
    for kind, X in inputs.items():
        pca = estimator(64).fit(X)
        yield f"`transform`, one row, 320 to 64, {kind}", partial(pca.transform, X[:1])
    pca = estimator(64).fit(wide)
    scores = pca.transform(wide[:1])
    yield "`inverse_transform`, one row, 64 to 320", partial(pca.inverse_transform, scores)

    X = random.random((1000, 20))
    pca = estimator(8).fit(X)
    yield "`transform`, 1,000×20", partial(pca.transform, X)
    yield "`inverse_transform`, 1,000×8", partial(pca.inverse_transform, pca.transform(X))
    yield "`fit`, 1,000×20", lambda: estimator(8).fit(X)


def seconds_for_one(call: Callable[[], object]) -> float:
    """Return the mean time of a call over one turn."""
    started = time.perf_counter()
    for _ in range(_CALLS_IN_TURN):
        call()
    return (time.perf_counter() - started) / _CALLS_IN_TURN


def print_pickled_sizes() -> None:
    """Compare the size of an estimator that is to be served with that of scikit-learn's."""
    X = np.random.default_rng(0).random((8000, 1536), np.float32)
    pca = streampca.PCA(16, solver="covariance").fit(X)
    estimators = {
        "as fitted": pca,
        "after `truncate()`": pca.truncate(),
        "scikit-learn, float32": sklearn.decomposition.PCA(16).fit(X),
        "scikit-learn, float64": sklearn.decomposition.PCA(16).fit(X.astype(np.float64)),
    }
    print("\n| Estimator, 1536 to 16 | Pickled |\n|---|---|")
    for name, estimator in estimators.items():
        print(f"| {name} | {len(pickle.dumps(estimator)) / 1000:,.0f} kB |")
    print("\nThe target after `truncate()` is about the size of scikit-learn's.")


def main() -> None:
    print("| Call | streampca | scikit-learn | Lead |\n|---|---|---|---|")
    pairs = zip(cases(streampca.PCA), cases(sklearn.decomposition.PCA), strict=True)
    for (name, our_call), (_, their_call) in pairs:
        turns = [(seconds_for_one(our_call), seconds_for_one(their_call)) for _ in range(_TURNS)]
        ours, theirs = np.median(turns, axis=0)
        print(f"| {name} | {1e6 * ours:.0f} µs | {1e6 * theirs:.0f} µs | {theirs / ours:.1f}× |")
    print(f"\nThe target for `transform` of one row of an array is {ONE_ROW_TARGET}×.")
    print_pickled_sizes()


if __name__ == "__main__":
    main()
