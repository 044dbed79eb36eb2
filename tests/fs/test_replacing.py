"""Only what streampca can show that it wrote is removed or replaced."""

import errno
import json
import os
import shutil
import stat
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pytest
import zarr

import streampca
from streampca import StreamPCAError
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile
from streampca.fs.outputs.overlap import first_overlap
from tests.fs.scores import (
    MODEL,
    SCORES,
    TABLE,
    X,
    assert_scores,
    batches_then,
    save_partitions,
    snapshot,
)
from tests.reference import assert_right


def assert_refused(data, target, message, overwrite=True):
    before = snapshot()
    with pytest.raises(StreamPCAError, match=message):
        MODEL.write_scores(data, target, overwrite=overwrite)
    assert snapshot() == before


def put(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("data", ["in", "in/*.parquet", "in/a.parquet"])
def test_an_input_is_not_replaced_under_another_name(link, data):
    TABLE.to_parquet("raw.parquet")
    os.mkdir("in")
    link(os.path.abspath("raw.parquet"), "in/a.parquet")
    assert_refused(data, "raw.parquet", "overlaps the input")


def test_an_input_is_not_reached_through_the_outputs_links():
    save_partitions()
    os.symlink("events", "alias")
    os.symlink(next(Path("events/day=1").iterdir()), "out.parquet")
    assert_refused("events", "alias/s.parquet", "overlaps")
    assert_refused("events", "out.parquet", "overlaps")


def test_an_input_inside_the_old_output_is_not_replaced():
    MODEL.write_scores(save_partitions(), "s.parquet")
    os.symlink(next(Path("s.parquet/day=1").iterdir()), "day.parquet")
    day = Location.of("day.parquet")
    assert first_overlap([Location.of("s.parquet")], [Location.of("events"), day]) == day


def test_the_files_behind_a_dask_dataframe_are_not_replaced():
    TABLE.to_parquet("p.parquet")
    assert_refused(dd.read_parquet("p.parquet"), "p.parquet", "overlaps")


@pytest.mark.parametrize(
    ("target", "change"),
    [
        ("s.parquet", lambda: put("s.parquet/notes.txt")),
        ("s.parquet", lambda: put("s.parquet/day=1/.hidden")),
        ("s.parquet", lambda: put("s.parquet/day=9/part-000009.parquet")),
        ("s.parquet", lambda: TABLE.to_parquet(next(Path("s.parquet/day=0").iterdir()))),
        ("s.parquet", lambda: os.symlink("../events", "s.parquet/source")),
        ("s.csv", lambda: put("s.csv/notes.txt")),
        ("s.zarr", lambda: put("s.zarr/c/0/notes.txt")),
        ("s.zarr", lambda: put("s.zarr/c/77/0")),
        ("s.zarr", lambda: zarr.open_array("s.zarr").attrs.update(labels=[1, 2])),
        ("s.zarr", lambda: zarr.open_array("s.zarr").append(SCORES)),
    ],
)
def test_a_folder_to_which_the_user_added_is_refused(target, change):
    save_partitions()
    for _ in range(2):
        MODEL.write_scores("events", target, overwrite=True)
    change()
    assert_refused("events", target, "did not write")


def test_a_folder_of_release_0_2_is_replaced_if_it_holds_only_our_layout():
    save_partitions()
    put("s.parquet/day=0/part-000000.parquet")
    put("s.parquet/_SUCCESS", json.dumps({"written_by": "streampca"}))
    put("s.parquet/day=0/notes.txt")
    assert_refused("events", "s.parquet", "day=0/notes.txt")
    os.remove("s.parquet/day=0/notes.txt")
    MODEL.write_scores(TABLE[:7], "s.parquet", overwrite=True)
    assert_scores("s.parquet", SCORES[:7])
    MODEL.write_scores("events", "s.parquet", overwrite=True)
    assert_scores("s.parquet")
    assert sorted(os.listdir()) == ["events", "s.parquet"]


def test_a_staging_folder_loses_only_what_earlier_runs_left():
    run = f".s.zarr.partial/{'0' * 32}"
    mine = {".s.zarr.partial/notes", ".s.zarr.partial/previous/x", f"{run}/result/notes"}
    for path in (*mine, f"{run}/pieces/3", f"{run}/result/c/0/0"):
        put(path)
    put("s.zarr/.keep")
    assert_refused(TABLE, "s.zarr", "did not write")
    os.remove("s.zarr/.keep")
    MODEL.write_scores(TABLE, "s.zarr")
    assert_scores("s.zarr")
    assert {str(path) for path in snapshot() if path.parts[0] != "s.zarr"} == mine


def test_an_output_that_a_kill_left_aside_comes_back():
    MODEL.write_scores(TABLE, "s.zarr")
    os.renames("s.zarr", ".s.zarr.partial/previous")
    with pytest.raises(StreamPCAError, match="exists already"):
        MODEL.write_scores(TABLE[:7], "s.zarr")
    assert_scores("s.zarr")


@pytest.mark.parametrize("taken", ["s.npy", "s.zarr", "s.zarr/notes"])
def test_a_name_that_is_taken_during_the_run_is_not_replaced(taken):
    with pytest.raises(StreamPCAError, match="exists already"):
        MODEL.write_scores(batches_then(lambda: put(taken)), Path(taken).parts[0])
    assert snapshot() == {Path(taken): b"mine"}


def test_a_file_put_in_the_old_folder_during_the_run_survives():
    MODEL.write_scores(TABLE[:7], "s.zarr")
    with pytest.raises(StreamPCAError, match="did not write"):
        MODEL.write_scores(batches_then(lambda: put("s.zarr/notes")), "s.zarr", overwrite=True)
    assert Path("s.zarr/notes").read_text() == "mine"
    assert_scores("s.zarr", SCORES[:7])


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_name_that_is_taken_after_the_last_check_is_not_replaced(has_hard_links, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    def take_the_name():
        put("m.npz")
        return False

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(FileExistsError), Location.of("m.npz").create(may_replace=take_the_name):
        pass
    with OutputFile(location=Location.of("other.npz")).create() as file:
        file.write(b"ours")
    assert snapshot() == {Path("m.npz"): b"mine", Path("other.npz"): b"ours"}


def test_a_link_to_the_served_model_is_written_through(cli):
    np.save("x.npy", X)
    cli("fit", "x.npy", "-k", 1, "-o", "served/model.npz")
    os.chmod("served/model.npz", 0o600)
    os.symlink("served/model.npz", "current.npz")
    cli("fit", "x.npy", "-k", 3, "-o", "current.npz", "--overwrite")
    assert os.readlink("current.npz") == "served/model.npz"
    assert_right(served := streampca.load("served/model.npz"), X)
    assert served.n_components_ == 3
    assert stat.S_IMODE(os.stat("served/model.npz").st_mode) == 0o600


@pytest.mark.parametrize("name", ["s.zarr", "s.npy"])
def test_a_link_to_another_disk_is_written_through(name):
    disk = tempfile.mkdtemp(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
    try:
        os.symlink(f"{disk}/{name}", name)
        MODEL.write_scores(TABLE[:7], name)
        MODEL.write_scores(TABLE, name, overwrite=True)
        assert_scores(f"{disk}/{name}")
        assert (os.listdir(), os.listdir(disk), os.path.islink(name)) == ([name], [name], True)
    finally:
        shutil.rmtree(disk)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced():
    os.mkfifo("pipe")
    os.symlink("pipe", "s.csv")
    assert_refused(TABLE, "s.csv", "is a pipe")
    assert Path("pipe").is_fifo()
