"""Under keep_deleted, and among accumulated files, every row counts once."""

import os
from pathlib import Path

import numpy as np
import pytest

import streampca
from streampca import PCA, StreamPCAError
from tests.jobs.test_update_files import as_version_1
from tests.reference import assert_right, correlated, mean_filled, with_gaps

X = correlated(1000, 5, offset=1e3)
ALONG, ACROSS = (np.array([[1.0, sign], [-1.0, -sign]] * 5) for sign in (1, -1))


def night(files, values=X, missing="error", **options):
    """Leave just these files, given as runs of rows, and update."""
    Path("events").mkdir(exist_ok=True)
    for path in Path("events").iterdir():
        if path.stem not in files:
            path.unlink()
    for name, runs in files.items():
        if runs is not None:  # None leaves the file as it is
            np.save(f"events/{name}.npy", np.vstack([values[start:stop] for start, stop in runs]))
    pca = PCA(2, missing=missing)
    return streampca.update("state", "events", pca, keep_deleted=True, **options)


FIRST = {"a": [(0, 100)], "b": [(100, 200)], "c": [(200, 300)], "d": [(300, 400)]}
LATER = {
    "renamed": [{"a": None, "b": None, "z": [(200, 300)]}],
    "compacted": [{"z": [(0, 400)]}],
    "some, in another order": [{"b": None, "z": [(200, 300), (0, 100)]}],
    "cut elsewhere": [{"y": [(0, 150)], "z": [(150, 300)]}],
    "into a file that was there": [{"a": [(0, 300)], "d": None}],
    "new before old went": [dict.fromkeys(FIRST) | {"z": [(0, 200)]}, {"z": None}],
    "old went before new": [{"d": None}, {"d": None, "z": [(0, 200)]}],
}


@pytest.mark.parametrize("from_version_1", [False, True])
@pytest.mark.parametrize("case", LATER)
def test_moved_rows_count_once(case, from_version_1):
    night(FIRST)
    if from_version_1:
        as_version_1("state")
    for files in LATER[case]:
        pca = night(files | {"new": [(400, 500)]})
    assert_right(pca, X[:500], any_signs=True)


def test_many_files_with_gaps_are_compacted():
    values = with_gaps(X)
    night({f"p{n}": [(20 * n, 20 * n + 20)] for n in range(30)}, values, "mean")
    pca = night({"y": [(100, 400)], "z": [(400, 600)], "new": [(600, 700)]}, values, "mean")
    assert_right(pca, mean_filled(values[:700]), any_signs=True)


def test_a_compaction_that_also_brings_new_rows_is_refused_until_pruned():
    night(FIRST)
    with pytest.raises(StreamPCAError, match="would count twice. Add --prune"):
        night({"z": [(100, 500)]})
    assert_right(night({"z": None}, prune=True), X[:500], any_signs=True)


@pytest.mark.parametrize("same_night", [False, True])
@pytest.mark.parametrize("gone", ["old files", "new file"])
def test_rows_count_once_though_an_update_saw_both_copies(same_night, gone):
    if not same_night:
        night(FIRST)
    old = FIRST if same_night else dict.fromkeys(FIRST)
    night(old | {"z": [(100, 500)]})
    left = {"a": None, "z": None} if gone == "old files" else dict.fromkeys(FIRST)
    with pytest.raises(StreamPCAError, match="would count twice. Add --prune"):
        night(left)
    assert_right(night(left, prune=True), X[: 500 if "z" in left else 400], any_signs=True)


def test_a_copy_that_was_taken_out_again_is_no_obstacle():
    night(FIRST)
    night(dict.fromkeys(FIRST) | {"z": [(100, 500)]})
    night(dict.fromkeys(FIRST) | {"z": [(400, 1000)]})
    assert_right(night({"z": None}), X, any_signs=True)


def test_files_are_searched_for_vanished_rows_only_once(caplog):
    caplog.set_level("INFO", "streampca")
    night({"a": [(0, 50)], "b": [(50, 100)], "c": [(100, 1000)]})
    night({"b": None, "c": None})
    assert_right(night({"c": None}), X, any_signs=True)
    assert caplog.text.count("Looking for vanished rows") == 1


@pytest.mark.parametrize("values", [X, np.random.default_rng(0).integers(0, 3, (1000, 5))])
def test_a_large_new_file_is_not_taken_for_the_small_ones_that_went(values):
    night(FIRST, values)
    assert_right(night({"z": [(400, 1000)]}, values), values, any_signs=True)


PLAIN = {
    "bits": np.random.default_rng(0).integers(0, 2, (1000, 4)),
    "small integers": np.random.default_rng(0).integers(0, 3, (1000, 5)),
    "mostly zeros": np.random.default_rng(0).poisson(0.02, (1000, 60)),
    "another precision": correlated(1000, 5),
}


@pytest.mark.parametrize("kind", PLAIN)
def test_plain_rows_that_are_shuffled_in_among_new_ones_are_refused_until_forgotten(kind):
    values = PLAIN[kind]
    night(FIRST, values)
    shuffled = np.random.default_rng(1).permutation(values[100:700]).astype(np.float32)
    with pytest.raises(StreamPCAError, match="would count twice"):
        night({"y": [(0, 250)], "z": [(250, 600)]}, shuffled)
    emptied = {name: [(0, 0)] for name in "bcd"}
    if kind == "bits":  # even the file that did not come back is in doubt
        emptied["a"] = [(0, 100)]
    pca = night({"y": None, "z": None} | emptied, values)
    assert pca.n_samples_seen_ == 700


def test_a_standing_prune_keeps_the_history_of_plain_files_of_one_length():
    values = PLAIN["bits"]
    for day in range(5):
        files = {f"d{day - 2}": None, f"d{day - 1}": None}
        pca = night(files | {f"d{day}": [(200 * day, 200 * day + 200)]}, values, prune=True)
    assert_right(pca, values, any_signs=True)


@pytest.mark.parametrize("prune", [False, True])
def test_new_rows_too_plain_to_tell_are_taken_after_an_update_without_the_option(prune):
    values = PLAIN["bits"]
    night({"a": [(0, 100)]}, values)
    assert night({"b": [(100, 200)]}, values).n_samples_seen_ == 200
    with pytest.raises(StreamPCAError, match="too plain.*once with none of --keep-deleted"):
        night({"z": [(200, 1000)]}, values, prune=prune)
    streampca.update("state", "events", PCA(2))
    assert_right(night({"z": None}, values, prune=prune), values, any_signs=True)


@pytest.mark.parametrize("first", ["the old file goes", "the new file comes"])
def test_plain_rows_that_come_back_on_another_night_are_refused_until_emptied(first):
    values = PLAIN["bits"]
    night({"a": [(0, 200)], "b": [(200, 210)]}, values)
    if first == "the old file goes":
        night({"b": None}, values)
    else:
        night({"a": None, "b": None, "z": [(0, 200), (210, 600)]}, values)
    new = [(0, 200), (210, 600)] if first == "the old file goes" else None
    with pytest.raises(StreamPCAError, match="too plain.*no rows under its name"):
        night({"b": None, "z": new}, values, prune=True)
    night({"a": [(0, 0)], "b": None, "z": None}, values)
    assert_right(night({"b": None, "z": None}, values), values[:600], any_signs=True)
    assert_right(
        night({"b": None, "z": None, "zz": [(600, 605)]}, values), values[:605], any_signs=True
    )


def test_files_of_one_length_and_night_that_share_some_rows_are_refused():
    night({"a": [(0, 100)], "b": [(50, 150)]})
    with pytest.raises(StreamPCAError, match="would count twice"):
        night({"b": None})


def test_rows_that_came_back_during_an_update_without_the_option_are_found():
    night(FIRST)
    Path("events/a.npy").unlink()
    np.save("events/z.npy", np.vstack([X[:100], X[400:500]]))
    streampca.update("state", "events", PCA(2))
    with pytest.raises(StreamPCAError, match="would count twice"):
        night(dict.fromkeys("bcdz"))


def test_a_file_that_comes_back_with_half_its_rows_is_refused():
    night(FIRST)
    with pytest.raises(StreamPCAError, match="would count twice"):
        night({"z": [(25, 75)]})


@pytest.mark.parametrize("from_version_1", [False, True])
def test_rows_with_the_same_means_and_variances_are_no_rename(from_version_1):
    values = np.vstack([ALONG, ACROSS])
    night({"a": [(0, 10)]}, values)
    if from_version_1:
        as_version_1("state")
    assert night({"b": [(10, 20)]}, values).n_samples_seen_ == 20


def test_accumulated_rows_with_the_same_means_and_variances_are_no_copy(cli):
    for name, values in (("a", ALONG), ("b", ACROSS)):
        np.save(f"{name}.npy", values)
        cli("accumulate", f"{name}.npy", "-o", f"{name}.npz")
    assert PCA().fit(["a.npz", "b.npz"]).n_samples_seen_ == 20


@pytest.mark.parametrize("change", ["none", "grown", "copied"])
def test_accumulated_files_that_share_an_input_are_refused(cli, change):
    np.save("a.npy", X[:100]), np.save("b.npy", X[100:200])
    cli("accumulate", "a.npy", "-o", "first.npz")
    inputs = ["a.npy", "b.npy"]
    if change == "grown":
        np.save("a.npy", X[:150])
    elif change == "copied":
        os.rename("a.npy", "c.npy")
        inputs = ["c.npy"]
    cli("accumulate", *inputs, "-o", "second.npz")
    with pytest.raises(StreamPCAError, match="counted twice"):
        PCA().fit(["first.npz", "second.npz"])
