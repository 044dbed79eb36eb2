"""missing="model": the fit to the observed cells, and the rows that it scores."""

import json

import numpy as np
import pytest
import scipy.sparse
from scipy.stats import multivariate_normal

import streampca
from streampca import PCA
from streampca.engine.run import Run
from streampca.errors import ConvergenceError, InputError, MemoryLimitError
from streampca.solvers import em
from tests.memory import peak_bytes


def low_rank(rows, width, *, rank=5, hidden=0.4, noise=1.0, seed=0):
    """Return low-rank data plus noise, and the same with some cells hidden."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(rows, rank)) * np.linspace(3, 1.5, rank)
    complete = factors @ rng.normal(size=(rank, width)) + noise * rng.normal(size=(rows, width))
    complete += rng.normal(size=width) * 5
    return complete, np.where(rng.random(complete.shape) < hidden, np.nan, complete)


def modelled(k, **settings):
    return PCA(k, missing="model", **settings)


def fill_error(pca, complete, gappy):
    filled = pca.inverse_transform(pca.transform(gappy))
    return np.sqrt(np.mean((filled - complete)[np.isnan(gappy)] ** 2))


def covariance_of(pca):
    beyond_noise = pca.explained_variance_ - pca.noise_variance_
    inside = pca.components_.T * beyond_noise @ pca.components_
    return inside + pca.noise_variance_ * np.eye(len(inside))


def assert_same_fit(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual.explained_variance_, expected.explained_variance_, tolerance)
    np.testing.assert_allclose(actual.components_, expected.components_, atol=tolerance)


def textbook_em(gappy, k, center):
    """Fill in each row's conditional moments, and take probabilistic PCA of their mean."""
    rows, width = gappy.shape
    mean, covariance = np.nanmean(gappy, axis=0) * center, np.eye(width)
    seen = ~np.isnan(gappy)
    for _ in range(150):
        among_seen = covariance * seen[:, :, None] * seen[:, None] + np.eye(width) * ~seen[:, None]
        gain = (covariance * seen[:, None]) @ np.linalg.inv(among_seen)
        filled = mean + np.einsum("nij,nj->ni", gain, np.nan_to_num(gappy - mean))
        unknown = covariance - gain.mean(axis=0) @ covariance
        mean = filled.mean(axis=0) * center
        values, vectors = np.linalg.eigh((filled - mean).T @ (filled - mean) / rows + unknown)
        values[:-k] = values[:-k].mean()
        covariance = vectors * values @ vectors.T
    return mean, covariance * rows / (rows - 1)


@pytest.fixture(scope="module")
def data():
    return low_rank(1500, 30)


@pytest.fixture(scope="module")
def fitted(data):
    return modelled(5).fit(data[1])


@pytest.mark.parametrize("shape", [(4000, 80), (150, 2000)])
def test_it_recovers_the_variances_and_the_cells(shape):
    complete, gappy = low_rank(*shape)
    pca, plain = modelled(5).fit(gappy), PCA(5).fit(complete)
    for name in ("explained_variance_", "explained_variance_ratio_", "noise_variance_"):
        np.testing.assert_allclose(getattr(pca, name), getattr(plain, name), rtol=0.03)
    assert fill_error(pca, complete, gappy) < 1.2
    assert (pca.solver_, pca.n_cells_filled_) == ("em", np.isnan(gappy).sum())
    assert pca.n_passes_ <= 12


@pytest.mark.parametrize("center", [True, False])
def test_it_agrees_with_textbook_em(center):
    gappy = low_rank(1500, 7, rank=2, hidden=0.3)[1]
    gappy[gappy[:, 0] > np.nanmedian(gappy[:, 0]), 1] = np.nan  # so that its observed mean is off
    gappy -= np.nanmean(gappy, axis=0) - 1
    gappy = gappy[~np.isnan(gappy).all(axis=1)]
    mean, covariance = textbook_em(gappy, 2, center)
    pca = modelled(2, center=center).fit(gappy)
    np.testing.assert_allclose(covariance_of(pca), covariance, atol=1e-3 * covariance.max())
    np.testing.assert_allclose(pca.mean_, mean, atol=2e-3)


@pytest.mark.parametrize("k", [3, None, 0.9, "mle"])
def test_without_gaps_it_is_the_plain_fit(data, k):
    pca, plain = modelled(k).fit(data[0]), PCA(k).fit(data[0])
    assert_same_fit(pca, plain, 1e-12)
    np.testing.assert_allclose(pca.score_samples(data[0]), plain.score_samples(data[0]), 1e-9)
    assert pca.n_passes_ == 1


@pytest.mark.parametrize("shape", [(600, 20), (40, 300)])
def test_one_gap_moves_the_fit_very_little(shape):
    complete = low_rank(*shape)[0]
    gappy = complete.copy()
    gappy[3, 4] = np.nan
    assert_same_fit(modelled(5).fit(gappy), PCA(5).fit(complete), 2e-3)


@pytest.mark.parametrize("k", [5, 7])
def test_data_without_noise_is_completed_exactly(k):
    complete, gappy = low_rank(300, 40, noise=0.0)
    assert fill_error(modelled(k).fit(gappy), complete, gappy) < 1e-6


def test_rows_with_fewer_cells_than_components_do_not_upset_data_without_noise():
    complete, gappy = low_rank(1000, 10, noise=0.0)
    pca, enough = modelled(5).fit(gappy), np.isfinite(gappy).sum(axis=1) > 5
    assert pca.noise_variance_ < 1e-10
    assert fill_error(pca, complete[enough], gappy[enough]) < 1e-5


@pytest.mark.parametrize("solver", ["covariance", "gram", "iterative", "em"])
def test_a_named_solver_finds_the_start(data, fitted, solver):
    assert_same_fit(modelled(5, solver=solver).fit(data[1]), fitted)


@pytest.mark.parametrize("shape", [(500, 40), (60, 500)])
def test_spare_components_do_not_spoil_the_fit(shape):
    complete, gappy = low_rank(*shape)
    pca = modelled(8).fit(gappy)
    expected = PCA(5).fit(complete).explained_variance_
    np.testing.assert_allclose(pca.explained_variance_[:5], expected, rtol=0.03)
    assert fill_error(pca, complete, gappy) < 1.3


def test_features_that_are_seldom_seen_get_no_wild_loadings():
    complete, gappy = low_rank(100, 400)
    gappy[10:, :100] = np.nan
    largest = PCA(5).fit(complete).explained_variance_[0]
    assert modelled(5).fit(gappy).explained_variance_[0] < 1.05 * largest


@pytest.mark.parametrize("change", [lambda x: x + 1e10, lambda x: x * 1e120, lambda x: x * 1e-120])
def test_offsets_and_units_change_nothing(data, fitted, change):
    pca, unit = modelled(5).fit(change(data[1])), change(1.0) - change(0.0)
    np.testing.assert_allclose(pca.explained_variance_ / unit**2, fitted.explained_variance_, 1e-5)
    scores = pca.transform(change(data[1])) / unit
    np.testing.assert_allclose(scores, fitted.transform(data[1]), atol=1e-3)


@pytest.mark.parametrize("center", [True, False])
def test_standardize_and_feature_weights_scale_the_observed_cells(data, center):
    gappy, weights = data[1] * np.logspace(-6, 6, 30), np.linspace(0.5, 2, 30)
    about = np.nanmean(gappy, axis=0) * center
    scale = np.sqrt(np.nansum((gappy - about) ** 2, axis=0) / (np.isfinite(gappy).sum(axis=0) - 1))
    pca = modelled(5, center=center, standardize=True)
    pca.fit(streampca.open(gappy, feature_weights=weights))
    by_hand = modelled(5, center=center).fit(gappy / scale * weights)
    np.testing.assert_allclose(pca.scale_, scale / weights, rtol=1e-10)
    np.testing.assert_allclose(
        pca.transform(gappy), by_hand.transform(gappy / scale * weights), atol=5e-3
    )
    assert_same_fit(pca, by_hand)


def test_weights_are_frequencies(data):
    gappy, weights = data[1].copy(), np.arange(1500) % 4
    repeated = modelled(5, standardize=True).fit(np.repeat(gappy, weights, axis=0))
    gappy[0] = np.inf  # a row of weight 0 may hold anything
    assert_same_fit(modelled(5, standardize=True).fit(gappy, sample_weight=weights), repeated, 1e-8)


@pytest.mark.parametrize(
    "convert",
    [scipy.sparse.csr_array, np.asfortranarray, np.float32, lambda x: iter(np.split(x, 3))],
)
def test_every_kind_of_input_gives_the_same(data, fitted, convert):
    pca = modelled(5).fit(convert(data[1]))
    assert_same_fit(pca, fitted)
    scores = np.asarray(pca.transform(convert(data[1])))
    np.testing.assert_allclose(scores, fitted.transform(data[1]), atol=1e-3)


def test_blank_rows_land_and_constant_features_add_nothing(data, fitted):
    constant = np.where(np.arange(1500) % 3, 7.0, np.nan)
    gappy = np.column_stack([data[1], np.full(1500, np.nan), constant])
    gappy = np.vstack([gappy, np.full((200, 32), np.nan)])
    pca = modelled(5).fit(gappy)
    np.testing.assert_allclose(pca.explained_variance_, fitted.explained_variance_, rtol=1e-4)
    assert (pca.n_samples_seen_, pca.n_rows_dropped_) == (1500, 200)
    assert pca.n_cells_filled_ == np.isnan(data[1]).sum() + 500
    assert np.flatnonzero(pca.empty_features_).tolist() == [30]
    scores = pca.transform(gappy)
    np.testing.assert_array_equal(scores[1500:], 0.0)
    np.testing.assert_allclose(pca.inverse_transform(scores)[:, 30:], [[np.nan, 7.0]] * 1700)


def test_two_features_that_never_meet_are_related_through_the_others(data):
    complete, gappy = data[0], data[1].copy()
    gappy[:750, 0] = gappy[750:, 1] = np.nan
    expected = np.cov(complete[:, :2].T)
    found = covariance_of(modelled(5).fit(gappy))[:2, :2]
    np.testing.assert_allclose(found, expected, atol=0.03 * expected.max())


def test_groups_that_never_meet_are_refused(data):
    gappy = data[1].copy()
    gappy[:750, :12] = gappy[750:, 12:] = np.nan
    with pytest.raises(InputError, match="2 groups that are never .* column 0 and column 12"):
        modelled(2).fit(gappy)


def test_too_many_components_are_refused_with_a_count_that_is_not():
    gappy = low_rank(60, 12, rank=2, hidden=0.6)[1]
    with pytest.raises(InputError, match=r"n_components=8 \(-k\) is too large.*Ask for 4 or fewer"):
        modelled(8).fit(gappy)
    assert modelled(4).fit(gappy).n_components_ == 4


@pytest.mark.parametrize("k", [None, 0.9, "mle"])
def test_gaps_need_a_count(data, k):
    with pytest.raises(InputError, match="needs a count for n_components"):
        modelled(k).fit(data[1])


def test_too_little_memory_is_refused_before_any_pass(stored, monkeypatch):
    monkeypatch.delattr(Run, "reduce")
    with pytest.raises(MemoryLimitError, match="the em solver, for 60 features, needs"):
        modelled(30, memory_limit="8MB").fit(stored)


def test_it_says_so_when_it_does_not_converge(data, monkeypatch):
    monkeypatch.setattr(em, "MOST_PASSES", 2)
    with pytest.raises(ConvergenceError, match="did not converge in 2 passes"):
        modelled(5).fit(data[1])


def test_what_keeps_only_sums_refuses_it_by_name(data, tmp_path):
    np.save(tmp_path / "x.npy", data[1])
    for attempt in (
        lambda: modelled(5).partial_fit(data[1]),
        lambda: modelled(5).fit(data[1]).partial_fit(data[1]),
        lambda: modelled(5).fit(streampca.Moments.of(data[0])),
        lambda: streampca.Moments.of(data[1], missing="model"),
        lambda: streampca.update(tmp_path / "state", tmp_path / "x.npy", modelled(5)),
    ):
        with pytest.raises(InputError, match='cannot be used with missing="model"'):
            attempt()


@pytest.mark.parametrize("k", [5, None])
def test_scores_and_likelihoods_are_those_of_the_conditional_gaussian(data, k):
    complete, gappy = data[0], np.vstack([data[1][:20], data[0][:2]])
    gappy[0, 1:], gappy[0, 0] = np.nan, 1.0  # fewer cells than components
    pca = PCA(k, whiten=True).fit(complete)
    covariance, filled, densities = covariance_of(pca), gappy - pca.mean_, []
    for row in filled:
        seen = ~np.isnan(row)
        among_seen = covariance[np.ix_(seen, seen)]
        densities.append(multivariate_normal(cov=among_seen).logpdf(row[seen]))
        row[:] = covariance[:, seen] @ np.linalg.solve(among_seen, row[seen])
    expected = pca.transform(filled + pca.mean_)
    pca.set_params(missing="model")
    np.testing.assert_allclose(pca.transform(gappy), expected, atol=1e-8)
    np.testing.assert_allclose(pca.score_samples(gappy), densities, rtol=1e-8)


@pytest.mark.parametrize("rank", [5, 8])
def test_rows_with_and_without_gaps_pass_the_q_limit_at_about_its_rate(rank):
    complete, gappy = low_rank(8000, 40, rank=rank)
    pca = modelled(5).fit(gappy[:3000])
    found = pca.outlier_scores(gappy[3000:], alpha=0.05)
    assert 0.03 < np.mean(found.q > found.q_limit) < 0.07
    assert np.mean(found.t2 > found.t2_limit) < 0.07
    np.testing.assert_allclose(found.contributions().sum(axis=1), found.q)
    assert not found.contributions()[np.isnan(gappy[3000:])].any()
    assert 0.03 < np.mean(pca.outlier_scores(complete[3000:], alpha=0.05).q > found.q_limit) < 0.1


def test_drift_sees_through_gaps():
    complete, gappy = low_rank(4000, 30)
    pca = modelled(5).fit(gappy[:2000])
    for same in (gappy[2000:], complete[2000:], streampca.Moments.of(complete[2000:])):
        assert streampca.drift(pca, same).reasons == []
    assert streampca.drift(pca, gappy[2000:, ::-1]).drifted


def test_the_commands_fit_store_and_score(data, fitted, cli):
    np.save("x.npy", data[1])
    fit = ["fit", "x.npy", "-k", 5, "--missing", "model", "-o", "m.npz"]
    assert json.loads(cli(*fit, "--dry-run", "--json").stdout)["solver"] == "em"
    np.savetxt("x.csv", data[1], delimiter=",")
    assert "Kept between passes: " in cli("fit", "x.csv", *fit[2:], "--dry-run").stdout
    assert "Gaps modelled" in cli(*fit).stdout
    cli("report", "m.npz", "x.npy", "-o", "r.html")
    cli("transform", "m.npz", "x.npy", "-o", "s.npy")
    np.testing.assert_allclose(np.load("s.npy"), fitted.transform(data[1]), atol=1e-8)
    loaded = streampca.load("m.npz")
    np.testing.assert_allclose(loaded.score_samples(data[1]), fitted.score_samples(data[1]))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("observed") / "x.npy"
    np.save(path, low_rank(40_000, 60)[1].astype(np.float32))
    return path


def test_threads_and_interruptions_give_the_same_bits(stored, tmp_path, monkeypatch):
    expected, reduce = modelled(5, n_jobs=1).fit(stored), Run.reduce

    def interrupted(run, step, *rest):
        if run.passes == 4:
            raise KeyboardInterrupt
        return reduce(run, step, *rest)

    pca = modelled(5, n_jobs=3, checkpoint=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "reduce", interrupted)
        pca.fit(stored)
    assert len(list(tmp_path.iterdir())) == 4
    assert pca.fit(stored).model_.model_id == expected.model_.model_id


def test_a_cluster_gives_the_same_bits(stored, cluster):
    expected = modelled(5, memory_limit="200MB").fit(stored)
    with cluster.get_client():
        found = modelled(5, memory_limit="200MB").fit(stored)
    assert found.model_.model_id == expected.model_.model_id


@pytest.mark.parametrize("shape", [(200_000, 60), (300, 30_000)])
def test_the_peak_is_under_the_limit(shape):
    rows, width = shape
    np.save("x.npy", np.tile(low_rank(rows // 4, width)[1], (4, 1)))
    np.save("small.npy", low_rank(200, 600)[1])
    command = "fit {0}.npy -k 5 --missing model --memory-limit 128MB -o {0}.npz"
    assert peak_bytes(command.format("x"), warm_up=command.format("small")) < 128e6
