"""An update removes and replaces only what it wrote, and reads again whatever may have changed."""

import json
import os
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr

import streampca
from streampca import PCA, StreamPCAError
from tests.jobs.test_update import rows, write_day
from tests.reference import assert_right, mean_filled, save_zarr

THEIRS = ["files/notes.txt", "files/sub/a.csv", f"files/1-{'0' * 32}.npz", "lock", "other.txt"]


@pytest.mark.parametrize("outcome", ["success", "bad input", "bad output"])
def test_the_users_files_in_the_state_folder_survive(cli, outcome):
    for name in THEIRS:
        Path("proj", name).parent.mkdir(parents=True, exist_ok=True)
        Path("proj", name).write_text(name)
    write_day(1, rows(1))
    output = "m" * 300 + ".npz" if outcome == "bad output" else "m.npz"
    count = 9 if outcome == "bad input" else 2
    cli(
        "update", "proj", "events", "-k", count, "-o", output, code=0 if outcome == "success" else 2
    )
    assert [Path("proj", name).read_text() for name in THEIRS] == THEIRS


def test_a_file_that_appears_during_a_failing_update_survives():
    write_day(1, rows(1))

    def meddle(block):
        Path("proj/files").mkdir(exist_ok=True)
        Path("proj/files/mine.txt").write_text("mine")
        return block

    with pytest.raises(StreamPCAError, match="too large"):
        streampca.update("proj", streampca.open("events", preprocess=meddle), PCA(9))
    assert os.listdir("proj/files") == ["mine.txt"]


def test_an_earlier_output_is_replaced_only_while_it_holds_a_model(cli):
    write_day(1, rows(1))
    cli("update", "state", "events", "-o", "m.npz")
    np.savez("m.npz", mine=[1, 2])
    assert "exists already" in cli("update", "state", "events", "-o", "m.npz", code=2).stderr
    assert list(np.load("m.npz")["mine"]) == [1, 2]


def virtual_dataset(path, source, values):
    with h5py.File(source, "w") as file:
        file["x"] = values
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    layout[:] = h5py.VirtualSource(os.path.abspath(source), "x", values.shape)
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


@pytest.mark.parametrize("through", ["link", "virtual dataset"])
def test_the_output_keeps_clear_of_what_the_input_leads_to(cli, through):
    if through == "link":
        write_day(1, rows(1))
        os.rename("events/day=1/part.parquet", "raw.npz")
        os.symlink("../../raw.npz", "events/day=1/part.parquet")
    else:
        virtual_dataset("events/a.h5", "raw.npz", rows(1))
    before = Path("raw.npz").read_bytes()
    result = cli("update", "state", "events", "-o", "raw.npz", "--overwrite", code=2)
    assert "overlaps the input" in result.stderr
    assert Path("raw.npz").read_bytes() == before


def test_a_rewritten_source_of_a_virtual_dataset_is_read_again(monkeypatch):
    virtual_dataset("events/a.h5", "a-source.h5", rows(1))
    virtual_dataset("events/b.h5", "b-source.h5", rows(2))
    pca = streampca.update("state", "events", PCA(2))
    with monkeypatch.context() as idle:
        idle.delattr(h5py, "File")  # an idle night opens no partition
        assert streampca.update("state", "events", pca).changes_.read == 0
    with h5py.File("b-source.h5", "r+") as file:
        file["x"][:] = rows(3)
    assert streampca.update("state", "events", pca).changes_.read == 1
    assert_right(pca, np.vstack([rows(1), rows(3)]), any_signs=True)


@pytest.mark.parametrize("given", ["events/x.zarr", "events"])
@pytest.mark.parametrize("attribute", ["_FillValue", "nodata"])
def test_a_new_marker_among_the_attributes_is_honoured(given, attribute):
    values = rows(1).copy()
    values[3, 1] = -9999
    save_zarr("events/x.zarr", values)
    pca = streampca.update("state", given, PCA(2, missing="mean"))
    zarr.open_array("events/x.zarr").attrs[attribute] = -9999
    streampca.update("state", given, pca)
    assert_right(pca, mean_filled(np.where(values == -9999, np.nan, values)), any_signs=True)


@contextmanager
def web_server(dated):
    class Handler(SimpleHTTPRequestHandler):
        def send_header(self, name, value):
            if dated or name != "Last-Modified":
                super().send_header(name, value)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=os.getcwd())) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("dated", [True, False])
def test_a_file_on_the_web_that_is_rewritten_at_the_same_size(dated):
    pca, values = PCA(2), np.random.default_rng(0).integers(10, 99, (2, 30, 3))
    with web_server(dated) as address:
        url = f"http://reader:hunter2@{address}/x.csv?signature=hunter2"
        for night in (0, 1):
            pd.DataFrame(values[night], columns=list("abc")).to_csv("x.csv", index=False)
            os.utime("x.csv", (night * 1000, night * 1000))
            assert_right(streampca.update("state", url, pca), values[night], any_signs=True)
        changes = streampca.update("state", url, pca).changes_
    assert (changes.read, changes.unchanged) == (0 if dated else 1, 1)
    for file in Path("state").rglob("*.*"):
        assert not any(
            "hunter2".encode(code) in file.read_bytes() for code in ("ascii", "utf-32-le")
        )


@pytest.mark.parametrize("suffix", ["npy", "csv", "parquet"])
def test_a_list_of_files_in_any_order(suffix):
    names = [f"{number}.{suffix}" for number in (10, 2, 1)]
    for seed, name in enumerate(names):
        frame = pd.DataFrame(rows(seed), columns=list("abcd"))
        if suffix == "npy":
            np.save(name, rows(seed))
        else:
            getattr(frame, f"to_{suffix}")(name, index=False)
    pca = streampca.update("state", names, PCA(2))
    assert_right(pca, np.vstack([rows(seed) for seed in range(3)]))
    assert streampca.update("state", names[::-1], pca).changes_.read == 0


def as_version_1(state):
    """Give a state folder the manifest of version 1, whose summaries other rules have made."""
    path = Path(state, "manifest.json")
    manifest = json.loads(path.read_text())
    del manifest["features_version"]
    manifest["format_version"] = 1
    manifest["settings"] = {"missing": manifest["settings"]["missing"]}
    manifest["partitions"] = {
        name: {"stamp": entry["stamp"], "file": entry["file"], "content": "alike"}
        for name, entry in manifest["partitions"].items()
    }
    path.write_text(json.dumps(manifest))


def test_summaries_of_version_1_are_made_again_once():
    values = rows(1).copy()
    values[3, 1] = -9999
    save_zarr("events/a.zarr", values), save_zarr("events/b.zarr", rows(2))
    zarr.open_array("events/a.zarr").attrs["nodata"] = -9999
    pca = streampca.update("state", streampca.open("events", na_values=[]), PCA(2, missing="mean"))
    as_version_1("state")
    changes = streampca.update("state", "events", pca).changes_
    assert (changes.read, changes.replaced, changes.unchanged) == (2, 1, 1)
    values[3, 1] = np.nan
    assert_right(pca, mean_filled(np.vstack([values, rows(2)])), any_signs=True)
    assert streampca.update("state", "events", pca).changes_.read == 0


def test_a_column_that_version_1_passed_over_stays_out(caplog):
    write_day(1, rows(1)), write_day(2, rows(2))
    pca = streampca.update("state", streampca.open("events", exclude=["d"]), PCA(2))
    as_version_1("state")
    shutil.rmtree("events/day=1")
    streampca.update("state", "events", pca, keep_deleted=True)
    assert_right(pca, np.vstack([rows(1), rows(2)])[:, :3], any_signs=True)
    assert "a fresh fit now chooses others: 4 features (a, b, c, d)" in caplog.text
    assert_right(streampca.update("state", "events", pca), rows(2)[:, :3], any_signs=True)
