"""missing="model" beside statsmodels' fill-em, with 40% of the cells of rank-5 data hidden.

statsmodels gets its fastest method, and only as many iterations as bring its error in the filled
cells to within 1% of ours. Run this with an interpreter that has both libraries.
"""

import argparse
import time

import numpy as np

SHAPES = {"tall": (100_000, 100), "wide": (500, 20_000)}
RANK, HIDDEN = 5, 0.4
EQUAL_ERROR = 1.01
MOST_ITERATIONS = 40


def generate(rows, width):
    """Return the complete data, whose noise has deviation 1, and the same with gaps."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(rows, RANK)) * np.linspace(2, 0.7, RANK)
    complete = factors @ rng.normal(size=(RANK, width)) + rng.normal(size=(rows, width)) + 10
    return complete, np.where(rng.random(complete.shape) < HIDDEN, np.nan, complete)


def ours(gappy):
    """Return the variances, and the rows with their gaps filled."""
    from streampca import PCA

    pca = PCA(RANK, missing="model").fit(gappy)
    return pca.explained_variance_, pca.inverse_transform(pca.transform(gappy))


def statsmodels(gappy, iterations):
    """Return the same, after this many iterations."""
    from statsmodels.multivariate.pca import PCA

    rows, width = gappy.shape
    pca = PCA(
        gappy,
        ncomp=RANK,
        standardize=False,
        normalize=False,
        method="eig" if rows > width else "svd",
        missing="fill-em",
        max_em_iter=iterations,
    )
    return pca.eigenvals / (rows - 1), pca.projection


def compare(name, rows, width):
    from streampca import PCA

    complete, gappy = generate(rows, width)
    truth, hidden = PCA(RANK).fit(complete).explained_variance_, np.isnan(gappy)

    def measure(function, *arguments):
        started = time.perf_counter()
        variances, filled = function(gappy, *arguments)
        seconds = time.perf_counter() - started
        error = np.sqrt(np.mean((filled - complete)[hidden] ** 2))
        return seconds, np.abs(variances / truth - 1).max(), error

    small = generate(100, 20)[1]  # so that imports are not timed
    ours(small)
    statsmodels(small, 1)
    own = min(measure(ours) for _ in range(2))
    for iterations in range(1, MOST_ITERATIONS + 1):
        peer = measure(statsmodels, iterations)
        if peer[2] <= EQUAL_ERROR * own[2]:
            break
    cells = [f"{seconds:.2f} s | {off:.2%} | {error:.3f}" for seconds, off, error in (own, peer)]
    ratio = peer[0] / own[0]
    print(f"| {name} {rows:,}×{width:,} | {' | '.join(cells)} | {iterations} | {ratio:.1f}× |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help="tall, wide or both")
    parser.add_argument("--share", type=float, default=1.0, help="of the longer side")
    arguments = parser.parse_args()
    errors = "variances off | fill error"
    print(f"| Shape | ours | {errors} | statsmodels | {errors} | its iterations | speed-up |")
    print("|---" * 9 + "|")
    for name in arguments.shapes:
        shape = SHAPES[name]
        compare(name, *(int(n * arguments.share) if n == max(shape) else n for n in shape))
