"""The limits flag about `alpha` of new Gaussian rows, by seeded simulation."""

import numpy as np
import pytest

from streampca import PCA

WIDTH = 52
SPREADS = {
    "flat": np.ones(WIDTH),
    "spikes": np.r_[9, 7, 5, np.ones(WIDTH - 3)],
    "geometric": 0.9 ** np.arange(WIDTH),
    "power law": np.arange(1, WIDTH + 1) ** -0.5,
}


def false_alarms(spreads, *, rows, fits, alpha, **options):
    """Return the share of new rows past the limit of Q, averaged over several fits."""
    rng = np.random.default_rng(0)
    mixing = spreads[:, None] * np.linalg.qr(rng.standard_normal((len(spreads),) * 2))[0]
    shares = []
    for _ in range(fits):
        data = rng.standard_normal((rows + 1500, len(spreads))) @ mixing
        found = PCA(**options).fit(data[:rows]).outlier_scores(data[rows:], alpha)
        shares.append(np.mean(found.q > found.q_limit))
    return np.mean(shares)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("spectrum", SPREADS)
@pytest.mark.parametrize(("rows", "count"), [(104, 3), (104, 20), (200, 10), (500, 30), (5200, 5)])
def test_the_rate_holds_from_two_rows_for_each_feature(rows, count, spectrum, standardize):
    options = {"n_components": count, "standardize": standardize}
    rate = false_alarms(SPREADS[spectrum], rows=rows, fits=2000 // rows + 2, alpha=0.05, **options)
    assert 0.035 < rate < 0.068


@pytest.mark.parametrize("count", [5, 10, 0.9])
def test_one_per_cent_of_plain_noise_is_flagged(count):
    rate = false_alarms(SPREADS["flat"], rows=500, fits=30, alpha=0.01, n_components=count)
    assert rate == pytest.approx(0.01, rel=0.25)


def test_the_rate_holds_when_one_direction_is_left():
    rate = false_alarms(0.9 ** np.arange(20), rows=40, fits=100, alpha=0.05, n_components=19)
    assert rate == pytest.approx(0.05, rel=0.3)


@pytest.mark.parametrize("solver", ["covariance", "gram", "iterative"])
def test_the_rate_holds_for_wide_data_and_every_solver(solver):
    spreads = np.arange(1, 301) ** -0.5
    rate = false_alarms(spreads, rows=150, fits=6, alpha=0.05, n_components=8, solver=solver)
    assert 0.03 < rate < 0.08


@pytest.mark.parametrize("rows", [3, 4, 6, 12, 1000])
@pytest.mark.parametrize("decay", [1, 0.5, 0.05])
def test_limits_are_positive_and_rise_as_alpha_falls(rows, decay):
    data = np.random.default_rng(rows).standard_normal((rows, 5)) * decay ** np.arange(5)
    for count in range(1, min(rows - 1, 5)):
        pca = PCA(count).fit(data)
        found = [pca.outlier_scores(data, alpha).q_limit for alpha in (0.5, 0.01, 1e-6)]
        assert 0 < found[0] < found[1] < found[2] < np.inf
