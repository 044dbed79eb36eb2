import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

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
