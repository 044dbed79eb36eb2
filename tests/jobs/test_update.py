import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import streampca
from streampca import PCA, StreamPCAError
from streampca.fs.locations import Location
from streampca.store.state import opened_state
from tests.reference import assert_right, correlated, mean_filled, save_zarr, with_gaps

POOL = correlated(4000, 4, offset=1e6)


def rows(seed):
    return POOL[seed * 20 :][:20]


def write_day(day, values, name="part", root="events", **more):
    folder = Path(root, f"day={day}" if isinstance(day, int) else day)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    pd.DataFrame(values, columns=list("abcd")).assign(**more).to_parquet(folder / f"{name}.parquet")
    return folder


@pytest.fixture
def update(cli):
    def run(*flags, code=0):
        result = cli(
            "update", "state", "events", "-k", 3, "-o", "m.npz", "--json", *flags, code=code
        )
        return result.stderr if code else json.loads(result.stdout)

    return run


def counts(result):
    return [result[key] for key in ("added", "replaced", "removed", "unchanged", "read")]


def assert_published(seeds, **options):
    assert_right(
        streampca.load("m.npz"),
        np.vstack([rows(seed) for seed in seeds]),
        any_signs=True,
        **options,
    )


class Killed(BaseException):
    pass


class Nights(RuleBasedStateMachine):
    """Whatever happens to the input and to the runs, an update equals a fresh fit."""

    @initialize()
    def start(self):
        self.root, self.days, self.window, self.made = tempfile.mkdtemp(dir="."), {}, None, 0
        for day in range(14):
            self.write(day)

    @rule(day=st.integers(0, 20))
    def write(self, day):
        self.made += 1
        self.days[day] = with_gaps(rows(self.made), seed=self.made)
        write_day(day, self.days[day], f"part-{self.made}", f"{self.root}/events")

    @precondition(lambda self: len(self.days) > 1)
    @rule(choice=st.integers(0, 99))
    def delete(self, choice):
        day = sorted(self.days)[choice % len(self.days)]
        shutil.rmtree(f"{self.root}/events/day={day}")
        del self.days[day]

    @rule(window=st.none() | st.integers(1, 12))
    def change_window(self, window):
        self.window = window

    @rule(renames=st.integers(0, 4))
    def kill(self, renames):
        """Dies just before one of its files appears, with no chance to tidy up."""
        left, real = iter(range(renames)), os.replace

        def dying(*paths):
            if next(left, None) is None:
                raise Killed
            real(*paths)

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            patch.setattr(os, "replace", dying)
            self.run(False)

    @rule(prune=st.booleans())
    def run(self, prune):
        pca = PCA(3, standardize=True, missing="mean")
        streampca.update(
            f"{self.root}/state", f"{self.root}/events", pca, window=self.window, prune=prune
        )
        days = sorted(self.days)[-(self.window or 99) :]
        assert_right(
            pca,
            mean_filled(np.vstack([self.days[day] for day in days])),
            standardize=True,
            atol=1e-6,
            any_signs=True,
        )


TestNights = Nights.TestCase
TestNights.settings = settings(max_examples=12, stateful_step_count=16)


def test_only_what_changed_is_read(update):
    for day in (1, 2, 10):
        write_day(day, rows(day))
    assert counts(update("--dry-run")) == [3, 0, 0, 0, 3]
    assert counts(update()) == [3, 0, 0, 0, 3]
    write_day(2, rows(20), "rewritten"), write_day(11, rows(11))
    assert counts(update("--window", 3)) == [1, 1, 1, 1, 2]
    assert_published([20, 10, 11])
    assert counts(update("--standardize", "--whiten")) == [1, 0, 0, 3, 0]
    assert_published([1, 20, 10, 11], standardize=True)
    os.truncate("m.npz", 99)
    assert counts(update("--standardize", "--whiten")) == [0, 0, 0, 4, 0]
    assert_published([1, 20, 10, 11], standardize=True)


def test_a_partition_that_is_being_written_waits(update):
    for day in (1, 2):
        (write_day(day, rows(day)) / "_SUCCESS").touch()
    update()
    os.truncate(write_day(3, rows(3)) / "part.parquet", 50)
    write_day(2, rows(20))
    assert update()["waiting"] == ["day=2", "day=3"]
    assert_published([1, 2])


@pytest.mark.parametrize(
    ("finished", "marked", "unfinished"),
    [
        (["day=1/h=0", "day=1/h=1"], ["day=1/h=0", "day=1/h=1"], ["day=2/h=0", "day=2/h=1"]),
        (["day=1/h=0", "day=1/h=1"], ["day=1"], ["day=2/h=0"]),
        (["2025-01-01", "2025-01-02"], ["2025-01-01", "2025-01-02"], ["2025-01-03"]),
        (["day=1", "day=2"], ["."], []),
    ],
)
def test_markers_at_any_level(update, finished, marked, unfinished):
    for seed, name in enumerate(finished + unfinished):
        write_day(name, rows(seed))
    for name in marked:
        Path("events", name, "_SUCCESS").touch()
    update()
    os.renames(f"events/{finished[1]}/part.parquet", f"events/{finished[1]}/_temporary/part")
    update("--keep-deleted") if "=" not in finished[1] else update()
    assert_published([0, 1])


def test_passing_only_todays_folder(cli):
    for day in (1, 2):
        cli("update", "state", write_day(day, rows(day)), "--keep-deleted", "-k", 3, "-o", "m.npz")
    assert_published([1, 2])
    for day, code in (("monday", 0), ("tuesday", 2)):
        cli("update", "plain", write_day(day, rows(1)), "--keep-deleted", "-o", "p.npz", code=code)


def test_a_window_of_days_runs_across_months(update):
    for seed, name in enumerate(["month=1/day=30", "month=1/day=31", "month=2/day=1"]):
        write_day(name, rows(seed))
    update("--window", 2, "--window-by", "day")
    assert_published([1, 2])


def test_vanished_partitions(update):
    for day in range(3):
        write_day(day, rows(day))
    update()
    shutil.rmtree("events/day=0")
    assert update()["removed"] == 1
    assert_published([1, 2])
    os.rename("events/day=2", "events/day=02")
    update("--keep-deleted")
    assert_published([0, 1, 2])
    update("--prune"), update("--keep-deleted")
    assert_published([1, 2])
    assert len(os.listdir("state/files")) == 3


def test_a_window_takes_numbers_by_their_size(update):
    for number, time in enumerate(["-20", "-3", "1.25", "1.5"]):
        write_day(f"time={time}", rows(number))
    assert update("--window", 1)["partitions"]["added"] == ["time=1.5"]
    assert update("--window", 3)["partitions"]["added"] == ["time=1.25", "time=-3"]


def test_a_window_over_several_keys(update):
    for seed, (region, day) in enumerate((r, d) for r in ("eu", "us") for d in (9, 10, 11)):
        write_day(f"region={region}/day={day}", rows(seed))
    assert "--window-by" in update("--window", 2, code=2)
    update("--window", 2, "--window-by", "day")
    assert_published([1, 2, 4, 5])


def test_files_and_bands_of_a_growing_array():
    for number in range(3):
        np.save(f"part.{number}.npy", rows(number))
    assert_right(streampca.update("files", "*.npy", PCA(2), window=2), POOL[20:60])
    pca = streampca.update("state", save_zarr("x.zarr", POOL[:250]), PCA(2))
    grown = zarr.open_array("x.zarr")
    grown.append(POOL[250:420])
    grown[5] = POOL[999]
    streampca.update("state", "x.zarr", pca)
    assert counts(vars(pca.changes_)) == [2, 2, 0, 1, 4]
    assert_right(pca, grown[:], any_signs=True)


def test_signs_follow_the_last_model_and_swaps_are_told(update):
    rng = np.random.default_rng(0)

    def night(day, tilt, spreads):
        axes = np.linalg.qr(
            np.array([[1 + tilt, -1, 0, 0], [1, 1 + tilt, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]]).T
        )[0].T
        write_day(day, rng.standard_normal((5000, 4)) * spreads @ axes)
        return update("--window", 1)["axes"], streampca.load("m.npz").components_

    _, first = night(1, 0.1, [9, 4, 2, 1])
    changes, second = night(2, -0.1, [9, 4, 2, 1])
    assert PCA(1).fit("events/day=2").components_[0] @ first[0] < 0
    assert not changes
    assert (np.sum(first * second, axis=1) > 0.9).all()
    changes, third = night(3, -0.1, [9, 2, 4, 1])
    assert [(c["component"], c["was"], c["change"]) for c in changes] == [
        (2, 3, "swapped"),
        (3, 2, "swapped"),
    ]
    assert third[1] @ second[2] > 0.9
    assert night(4, 1.0, [9, 2, 4, 1])[0][0]["change"] == "rotated"


def _truncated():
    write_day(3, rows(3))
    os.truncate(write_day(4, rows(4)) / "part.parquet", 200)


def _narrow():
    pd.DataFrame({"a": [1.0, 2]}).to_parquet(write_day(3, rows(3)) / "part.parquet")


def _emptied():
    shutil.rmtree("events")
    os.mkdir("events")


@pytest.mark.parametrize(
    ("damage", "flags", "message"),
    [
        (_truncated, [], "day=4/part.parquet: cannot be read"),
        (_narrow, [], 'lacks the column "b"'),
        (lambda: write_day(3, with_gaps(rows(3))), [], "is missing"),
        (lambda: write_day(3, rows(3)), ["-k", 9], "too large"),
        (_emptied, ["--prune"], "no data files"),
        (lambda: shutil.rmtree("events"), [], "mounted"),
        (list, ["--missing", "drop"], "missing='error'"),
        (list, ["--exclude", "a"], 'began with the feature "a"'),
        (lambda: np.savez("theirs.npz"), ["-o", "theirs.npz"], "exists already"),
    ],
)
def test_bad_input_leaves_the_state_and_the_model_as_they_were(update, damage, flags, message):
    def stored():
        return {p: p.read_bytes() for p in [*Path("state").rglob("*.*"), Path("m.npz")]}

    write_day(1, rows(1)), write_day(2, rows(2))
    update()
    before = stored()
    damage()
    assert message in update(*flags, code=2)
    assert stored() == before


def test_another_function_of_the_same_name_is_refused():
    write_day(1, rows(1))
    streampca.update("state", streampca.open("events", preprocess=lambda block: block), PCA(2))
    with pytest.raises(StreamPCAError, match="different results"):
        streampca.update("state", streampca.open("events", preprocess=lambda b: 9 * b), PCA(2))


def test_one_run_at_a_time_and_a_lost_summary_is_made_again(update):
    write_day(1, rows(1)), write_day(2, rows(2))
    with opened_state(Location.of("state")):
        assert "another update is running" in update(code=2)
    update()
    manifest = json.loads(Path("state/manifest.json").read_text())
    os.remove(f"state/files/{manifest['partitions']['day=1']['file']}")
    assert update()["read"] == 1
    assert_published([1, 2])
    Path("state/manifest.json").write_text(json.dumps(manifest | {"partitions": {"day=1": 7}}))
    assert "manifest.json: cannot be read" in update(code=2)
    Path("state/manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(StreamPCAError, match="newer streampca"):
        streampca.update("state", "events", PCA())
