import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from matplotlib import dates
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import streampca
from streampca import PCA, StreamPCAError, plot

# A row's kind shows in its first score: about 0, 100 or 200 from the lowest.
KINDS = np.array(["_hidden", r"$\broken{$", "plain"])[np.arange(300) % 3]
FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=list("abc"))
FEATURES["a"] += 100 * (np.arange(300) % 3)
FRAME = FEATURES.assign(
    kind=KINDS, depth=FEATURES["b"] / 7, day=pd.date_range("2020-01-01", periods=300)
)
MODEL = PCA(2).fit(FEATURES)
SCORES = MODEL.transform(FEATURES)


def drawn(X, color, draw=plot.scores, **options):
    ax = draw(MODEL, X, color=color, ax=Figure().subplots(), **options)
    ax.figure.draw_without_rendering()
    return ax


def rows_of(ax):
    """Tell which row each point is."""
    return np.abs(ax.collections[0].get_offsets()[:, :1] - SCORES[:, 0]).argmin(axis=1)


def labels_by_legend(ax):
    legend = ax.get_legend()
    meaning = {
        to_rgb(handle.get_color()): text.get_text()
        for handle, text in zip(legend.legend_handles, legend.get_texts(), strict=True)
    }
    return [meaning[tuple(colour[:3])] for colour in ax.collections[0].get_facecolors()]


def stored(form):
    if form == "csv":
        FRAME.to_csv("x.csv", index=False)
        return "x.csv"
    if form == "h5ad":
        obs = FRAME[["kind", "depth"]].set_axis([f"cell{row}" for row in range(300)])
        anndata.AnnData(FEATURES.to_numpy(), obs, pd.DataFrame(index=list("abc"))).write("x.h5ad")
        return "x.h5ad"
    if form == "partitions":
        FRAME.to_parquet("x", partition_cols=["kind"], index=False)
        return "x"
    return FRAME


@pytest.mark.parametrize("form", ["frame", "csv", "h5ad", "partitions"])
def test_points_take_the_colour_of_their_own_label(form):
    X = stored(form)
    ax = drawn(X, "kind", max_points=90)
    assert labels_by_legend(ax) == list(KINDS[rows_of(ax)])
    ax = drawn(streampca.open(X, where=[("kind", "!=", "plain")]), "depth")
    assert len(rows_of(ax)) == 200
    np.testing.assert_allclose(ax.collections[0].get_array(), FRAME["depth"][rows_of(ax)])
    assert ax.collections[0].colorbar.ax.get_ylabel() == "depth"


def test_a_cluster_draws_the_same_points(cluster):
    X = stored("partitions")
    here = drawn(X, "kind", max_points=50)
    with Client(cluster):
        there = drawn(X, "kind", max_points=50)
    assert list(rows_of(there)) == list(rows_of(here))
    assert labels_by_legend(there) == labels_by_legend(here)


@pytest.mark.parametrize("form", ["frame", "csv"])
def test_dates_and_features_get_a_colour_bar(form):
    for name, expected in (("day", dates.date2num(FRAME["day"])), ("c", FRAME["c"].to_numpy())):
        ax = drawn(stored(form), name)
        np.testing.assert_allclose(ax.collections[0].get_array(), expected[rows_of(ax)])


def test_an_array_of_labels_follows_the_sample_and_a_mask():
    masked = streampca.open(FEATURES, where=np.arange(300) > 100)
    for X in (FEATURES, masked, (FEATURES[start : start + 100] for start in (0, 100, 200))):
        ax = drawn(X, KINDS, plot.biplot, max_points=70)
        assert labels_by_legend(ax) == list(KINDS[rows_of(ax)])


def test_rare_categories_share_one_entry():
    labels = [f"type {row % 19}" if row < 285 else f"rare {row}" for row in range(299)] + [None]
    texts = [text.get_text() for text in drawn(FEATURES, labels).get_legend().get_texts()]
    assert texts == [*(f"type {number}" for number in range(19)), "14 more, no label"]


@pytest.mark.parametrize(
    ("X", "color", "message"),
    [
        (FRAME, "knid", '"knid", which is neither .* There are .*a, b, c'),
        (FEATURES, KINDS[:10], "10 labels, but there are 300 rows"),
        (FEATURES, np.zeros((300, 3)), "a label for each row"),
        (streampca.open(FRAME, where=[("depth", ">", 9)]), "kind", "leaves no rows"),
    ],
)
def test_what_cannot_be_drawn_is_refused(X, color, message):
    with pytest.raises(StreamPCAError, match=message):
        drawn(X, color)


@pytest.mark.parametrize(("first", "calendar"), [(1, "noleap"), (2000, "360_day")])
def test_dates_that_matplotlib_lacks_are_drawn_as_years(first, calendar):
    times = xr.date_range(f"{first:04}-01-01", periods=300, calendar=calendar, use_cftime=True)
    field = xr.DataArray(FEATURES.values, {"time": times}, ("time", "station"))
    series = plot.scores(MODEL, field, 1, ax=Figure().subplots())
    series.figure.draw_without_rendering()
    coloured = drawn(field, "time")
    for years in (series.lines[0].get_xdata(), np.sort(coloured.collections[0].get_array())):
        np.testing.assert_allclose(years, first + np.arange(300) / 365, atol=0.02)
