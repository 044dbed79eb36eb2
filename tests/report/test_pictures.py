import os
import re
import shutil
import subprocess
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from streampca import PCA, StreamPCAError, plot
from tests.reference import correlated

NAMES = ["<script>document.title='run'</script>", r"$\broken{$", "a & b", "<img src=x>"]
TABLE = pd.DataFrame(correlated(20_000, 4), columns=NAMES)
TABLE.iloc[12_345] += 40


def axes():
    return Figure().subplots()


def test_each_picture_shows_the_model():
    pca, given = PCA(2).fit(TABLE), axes()
    assert plot.scree(pca, ax=given) is given
    assert [bar.get_height() for bar in given.patches] == list(pca.explained_variance_ratio_)
    bars = plot.loadings(pca, 2, ax=axes())
    shown = {
        label.get_text()[:5]: bar.get_width()
        for label, bar in zip(bars.get_yticklabels(), bars.patches, strict=True)
    }
    assert shown == {name[:5]: value for name, value in zip(NAMES, pca.components_[1], strict=True)}
    points = plot.biplot(pca, TABLE, (2, 1), max_points=300, ax=axes()).collections[0].get_offsets()
    assert len(points) == 300
    assert np.isin(points[:, 0].round(9), pca.transform(TABLE)[:, 1].round(9)).all()
    flagged = plot.outliers(pca, TABLE, max_points=10, ax=axes()).collections[1].get_offsets()
    assert flagged[:, 0].max() == pytest.approx(pca.outlier_scores(TABLE).t2[12_345])
    with pytest.raises(StreamPCAError, match="no component 3"):
        plot.scores(pca, TABLE, (1, 3), ax=axes())


def test_the_sample_is_spread_over_sorted_rows():
    rows = np.column_stack([np.arange(300_000.0), np.arange(300_000) % 7])
    points = plot.scores(PCA(2).fit(rows), rows, ax=axes()).collections[0].get_offsets()
    assert np.histogram(points[:, 0], 5, (-150_000, 150_000))[0].min() > 900


def test_the_scree_plot_has_norths_error_bars():
    pca = PCA(3).fit(TABLE[:200])
    bars = np.array(plot.scree(pca, ax=axes()).collections[0].get_segments())[:, :, 1]
    expected = np.outer(pca.explained_variance_ratio_, [0.9, 1.1])  # the root of 2 / 200 is 0.1
    np.testing.assert_allclose(bars, expected)


def test_many_rows_are_all_counted_so_that_the_worst_form_no_false_cluster():
    rows = np.random.default_rng(0).standard_t(4, (60_000, 6))
    pca = PCA(2).fit(rows)
    ax = plot.outliers(pca, [rows[:100], rows[100:25_000], rows[25_000:]], ax=axes())
    mesh, worst = ax.collections
    corners, truth = mesh.get_coordinates(), pca.outlier_scores(rows)
    expected = np.histogram2d(truth.q, truth.t2, (corners[:, 0, 1], corners[0, :, 0]))[0]
    np.testing.assert_array_equal(mesh.get_array().filled(0), expected)
    assert expected.sum() == 60_000
    ranks = np.argsort(-np.maximum(truth.t2 / truth.t2_limit, truth.q / truth.q_limit))
    np.testing.assert_allclose(worst.get_offsets()[:, 0], truth.t2[ranks[:10]])


def test_few_points_are_named_and_no_name_covers_another():
    names = [f"${number}$ county" for number in range(40)]
    frame = TABLE[:40].set_axis(names)
    ax = plot.scores(PCA(2).fit(frame), frame, ax=Figure(layout="constrained").subplots())
    ax.figure.draw_without_rendering()
    scores = dict(zip(names, PCA(2).fit_transform(frame), strict=True))
    assert len(ax.texts) >= 35
    for text in ax.texts:
        np.testing.assert_allclose(text.xy, scores[text.get_text()])
        assert not text.get_parse_math()
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_where_no_variance_is_left_outliers_are_spread_by_their_row():
    rows = TABLE[12_000:12_400].to_numpy()
    flagged = plot.outliers(PCA().fit(rows), rows, ax=axes()).collections[1].get_offsets()
    assert flagged[flagged[:, 0].argmax(), 1] == 345


def report_text(cli, *words):
    cli("report", "m.npz", *words, "-o", "report.html", "--overwrite")
    return re.sub(r'base64,[^"]*', "", Path("report.html").read_text())


def test_outliers_are_listed_with_their_ids_and_the_features_to_blame(cli):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(400, 1)) + rng.normal(size=(400, 6)) / 10
    frame = pd.DataFrame(values, columns=list("abcdef"))
    frame["id"], frame["site"] = [f"<b>{row}" for row in range(400)], ["north", "south"] * 200
    frame.loc[301, "e"] += 5
    frame.loc[300, "b"] += 9
    frame.to_csv("x.csv", index=False)
    cli("fit", "x.csv", "-k", 1, "-o", "m.npz")
    page = report_text(cli, "x.csv", "--where", "site==south", "--color", "site")
    first = re.findall("<td[^>]*>(.*?)</td>", page[page.index("features to blame") :])[:5]
    assert first[0] == "&lt;b&gt;301"
    assert first[-1].startswith("Q: e (8")
    assert "&lt;b&gt;300" not in page
    frame.drop(columns="id").to_csv("x.csv", index=False)
    assert "x.csv, line 303" in report_text(cli, "x.csv", "--where", "site==south")


@pytest.mark.parametrize("name", ["x.parquet", "x.npy"])
def test_loadings_without_meaning_are_left_out(cli, name):
    vectors = np.random.default_rng(0).normal(size=(300, 100))
    pd.DataFrame({"embedding": list(vectors)}).to_parquet("x.parquet")
    np.save("x.npy", vectors)
    cli("fit", name, "-k", 2, "-o", "m.npz")
    page = report_text(cli, name)
    assert not re.search(r"embedding\[|\bx\d|[Ll]oadings|Biplot", page)
    assert "Scores on pc1 and pc2" in page


def test_the_notebook_repr():
    assert "Not fitted" in PCA()._repr_mimebundle_()["text/html"]
    html = PCA(2).fit(TABLE)._repr_mimebundle_()["text/html"]
    assert "20,000 rows" in html
    assert "&lt;script&gt;" in html


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_report_in_a_browser(cli):
    TABLE.to_parquet("x.parquet")
    cli("fit", "x.parquet", "-k", 2, "-o", "m.npz")
    cli("report", "m.npz", "x.parquet", "-o", "report.html")
    Path("probe.html").write_text(
        "<iframe src='report.html' onload='const d = this.contentDocument; document.body.append("
        "`RESULT ${[d.title, d.scripts.length, [...d.images].map(i => i.naturalWidth > 0)]} `"
        " + d.body.innerText)'></iframe>"
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={Path('profile').absolute()}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = ["chromium", *flags, "--dump-dom", Path("probe.html").absolute().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "RESULT PCA: m.npz,0," + ",".join(["true"] * 6) + " " in dom
    assert "&lt;script&gt;document.title" in dom
    assert "12,345" in dom
    assert not re.search(r'(src|href)="(?!data:)', Path("report.html").read_text())
