"""Keys of JSON Lines that differ in case or spaces from line to line, or from file to file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streampca
from streampca import PCA, StreamPCAError
from streampca.formats.tables.scanning import layout
from tests.reference import assert_right, centred, correlated

X = correlated(6000, 3)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(doc=[f"d{row}" for row in range(len(X))])


@pytest.fixture(autouse=True, params=["Arrow", "the compiled loop"])
def parser(request, monkeypatch):
    if request.param != "Arrow":
        monkeypatch.setattr(layout, "_BYTES_WORTH_SCANNING", 0)


def lines(frame):
    return frame.to_json(orient="records", lines=True, double_precision=15)


def saved(*frames, apart):
    """Write each frame to a file of its own, or all to one."""
    Path("data").mkdir()
    texts = list(map(lines, frames))
    for number, text in enumerate(texts if apart else ["".join(texts)]):
        Path(f"data/{number}.jsonl").write_text(text)
    return "data"


@pytest.mark.parametrize("columns", [None, list("abc")])
@pytest.mark.parametrize(("cut", "apart"), [(10, False), (5000, False), (5000, True)])
@pytest.mark.parametrize("spelling", ["B", " b"])
def test_another_spelling_is_the_same_column(spelling, cut, apart, columns):
    later = FRAME[cut:].rename(columns={"b": spelling, "doc": "Doc"})
    data = saved(FRAME[:cut], later, apart=apart)
    pca = PCA(2, missing="mean").fit(streampca.open(data, columns=columns))
    assert list(pca.feature_names_in_) == list("abc")
    assert_right(pca, X)
    pca.write_scores(streampca.open(data, keep="doc"), "s.parquet")
    scores = pd.read_parquet("s.parquet")
    assert list(scores["doc"]) == list(FRAME["doc"])
    np.testing.assert_allclose(scores[["pc1", "pc2"]], centred(X) @ pca.components_.T, atol=1e-9)


def test_spellings_that_share_a_line_are_two_columns():
    frame = FRAME.rename(columns={"c": "B"})
    pca = PCA(2, missing="mean").fit(saved(frame, apart=False))
    assert_right(pca, X)
    # The model tells them apart, even where no line has both.
    halves = frame[:5].drop(columns="B"), frame[5:10].drop(columns="b")
    Path("halves.jsonl").write_text("".join(map(lines, halves)))
    filled = X[:10].copy()
    filled[:5, 2], filled[5:, 1] = pca.mean_[2], pca.mean_[1]
    expected = (filled - pca.mean_) @ pca.components_.T
    np.testing.assert_allclose(pca.transform("halves.jsonl"), expected, atol=1e-9)


def test_spellings_that_take_turns_or_are_both_named_are_two_columns():
    other = FRAME[5:10].rename(columns={"b": "B"})
    data = saved(FRAME[:5], other, FRAME[10:20], apart=False)
    assert list(PCA(2, missing="mean").fit(data).feature_names_in_) == list("abcB")
    Path("x.jsonl").write_text(lines(FRAME[:5]) + lines(other))
    both = PCA(2, missing="mean").fit(streampca.open("x.jsonl", columns=list("abB")))
    np.testing.assert_allclose(both.mean_[1:], [X[:5, 1].mean(), X[5:10, 1].mean()])


def test_options_may_name_the_later_spelling():
    data = saved(FRAME[:5], FRAME[5:10].rename(columns={"doc": "Doc"}), apart=False)
    PCA(2).fit(X).write_scores(streampca.open(data, keep="Doc"), "s.parquet")
    assert list(pd.read_parquet("s.parquet")["Doc"]) == list(FRAME["doc"][:10])


def test_an_excluded_key_is_no_spelling_of_a_feature():
    data = saved(FRAME[:5], FRAME[5:10].drop(columns="b").assign(B=1e6), apart=False)
    pca = PCA(2, missing="mean").fit(streampca.open(data, exclude="B"))
    filled = X[:10].copy()
    filled[5:, 1] = X[:5, 1].mean()
    assert_right(pca, filled)
    np.testing.assert_allclose(pca.transform(data), centred(filled) @ pca.components_.T, atol=1e-9)


def test_an_excluded_key_may_change_its_spelling():
    data = saved(FRAME[:5000].assign(z=1.5), FRAME[5000:].assign(Z=1.5), apart=False)
    assert_right(PCA(2).fit(streampca.open(data, exclude="z")), X)


def test_a_second_spelling_beside_the_first_is_a_new_key():
    later = FRAME[5000:].assign(B=1.5, A="text")
    data = saved(FRAME[:5000], later, apart=True)
    with pytest.raises(StreamPCAError, match=r'1.jsonl, line 1: has the numeric column "B"'):
        PCA(2).fit(data)
    for choice in ({"columns": list("abc")}, {"exclude": "B"}):
        assert_right(PCA(2).fit(streampca.open(data, **choice)), X)
