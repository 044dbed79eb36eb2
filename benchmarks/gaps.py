"""missing="model" beside statsmodels' fill-em, with 40% of the cells of rank-5 data hidden.

statsmodels runs with its defaults, and then with only as many iterations as bring its filled cells
within 1% of our error and its variances within 3% of the truth, which no user could know
beforehand. Its default method is "svd"; on tall data "eig" is faster.
Run this with an interpreter that has both libraries.
"""

import argparse
import time

import numpy as np

SHAPES = {"tall": (100_000, 100), "wide": (500, 20_000)}
RANK, HIDDEN = 5, 0.4
EQUAL_ERROR, VARIANCES_WITHIN = 1.01, 0.03
DEFAULT_ITERATIONS = 100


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


def statsmodels(gappy, method, iterations):
    """Return the same, after this many iterations."""
    from statsmodels.multivariate.pca import PCA

    pca = PCA(
        gappy,
        ncomp=RANK,
        standardize=False,
        normalize=False,
        method=method,
        missing="fill-em",
        max_em_iter=iterations,
    )
    return pca.eigenvals / (len(gappy) - 1), pca.projection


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
    statsmodels(small, "svd", 1)
    own = min(measure(ours) for _ in range(2))
    methods = ["eig", "svd"] if rows > width else ["svd"]  # they give the same numbers
    for iterations in range(1, DEFAULT_ITERATIONS + 1):
        _, off, error = measure(statsmodels, methods[0], iterations)
        if off <= VARIANCES_WITHIN and error <= own[2] * EQUAL_ERROR:
            break
    for method, most in [("svd", DEFAULT_ITERATIONS), *((each, iterations) for each in methods)]:
        peer = measure(statsmodels, method, most)
        cells = [
            f"{seconds:.2f} s | {off:.2%} | {error:.3f}" for seconds, off, error in (own, peer)
        ]
        print(
            f"| {name} {rows:,}×{width:,} | {' | '.join(cells)} | {method}, {most} "
            f"| {peer[0] / own[0]:.1f}× |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help="tall, wide or both")
    parser.add_argument("--share", type=float, default=1.0, help="of the longer side")
    arguments = parser.parse_args()
    errors = "variances off | fill error"
    print(
        f"| Shape | ours | {errors} | statsmodels | {errors} | method, most iterations | speed-up |"
    )
    print("|---" * 9 + "|")
    for name in arguments.shapes:
        shape = SHAPES[name]
        compare(name, *(int(n * arguments.share) if n == max(shape) else n for n in shape))
