"""Spellings of paths and URLs, and locks."""

import errno
import ntpath
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fsspec.implementations import local

from streampca import PCA, StreamPCAError
from streampca.fs import locations, paths
from streampca.fs.locations import Location
from streampca.fs.locks import locked
from streampca.fs.outputs import overlap
from streampca.fs.outputs.journal import staging_folder
from tests.fs.scores import MODEL, TABLE, X, assert_scores
from tests.reference import assert_right


def test_going_up_from_a_link_leads_where_the_system_goes():
    os.makedirs("far/away")
    os.symlink("far/away", "link")
    np.save("x.npy", X[:9])
    np.save("far/x.npy", X)
    for spelling in ("link/../x.npy", "./link/..//x.*", f"file://{os.getcwd()}/link/../x.npy"):
        assert_right(PCA(2).fit(spelling), np.load("link/../x.npy"))
    MODEL.write_scores(TABLE, "link/../s.npy")
    assert_scores("far/s.npy")


@pytest.mark.parametrize("name", ["a b/é.npy", "tag=a%20b/x.npy", "~x.npy", "a::b.npy"])
def test_a_file_url_names_the_same_file_as_its_path(name):
    path = Path(name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.touch()
    urls = [path.as_uri(), f"file://{path}", f"file://localhost{path}", f"filecache::file://{path}"]
    assert {Location.of(spelling).path for spelling in (name, *urls)} == {str(path)}
    assert all(Location.of(url).local for url in urls)


@pytest.fixture
def windows(monkeypatch):
    """Gives streampca and fsspec the rules by which Windows spells paths."""

    def abspath(path):
        return ntpath.normpath(ntpath.join(system.getcwd(), path))

    rules = SimpleNamespace(**vars(ntpath) | {"abspath": abspath, "realpath": abspath})
    changes = {"sep": "\\", "path": rules, "getcwd": lambda: "C:\\Work"}
    system = SimpleNamespace(**vars(os) | changes)
    for module in (paths, locations, overlap, local):
        monkeypatch.setattr(module, "os", system)


@pytest.mark.parametrize(
    ("spelling", "path", "parent"),
    [
        (r"C:\Data\m.npz", "C:/Data/m.npz", "C:/Data"),
        (r"D:\m.npz", "D:/m.npz", "D:/"),
        (r"out\..\new/m.npz", "C:/Work/new/m.npz", "C:/Work/new"),
        (r"\top\m.npz", "C:/top/m.npz", "C:/top"),
        (r"\\server\share\m.npz", "//server/share/m.npz", "//server/share/"),
        ("file:///C:/My%20Data/m.npz", "C:/My Data/m.npz", "C:/My Data"),
    ],
)
def test_windows_spellings(windows, spelling, path, parent):
    found = Location.of(spelling)
    assert (found.path, found.name, found.parent.path) == (path, "m.npz", parent)
    assert (found.parent / "m.npz").path == found.identity == path
    assert staging_folder(found).path == path.replace("m.npz", ".m.npz.partial")


@pytest.mark.parametrize(
    ("target", "data", "overlaps"),
    [
        (r"C:\Work\in\s.npy", "in", True),
        ("Data.npy", r"c:\work\data.npy", True),
        (r"\\server\share\in\s.npy", "//SERVER/share/in/", True),
        (r"C:\Work\input\s.npy", "in", False),
        (r"D:\Work\in\s.npy", "in", False),
    ],
)
def test_overlaps_on_windows(windows, target, data, overlaps):
    assert bool(overlap.first_overlap([Location.of(target)], [Location.of(data)])) == overlaps


def test_a_lock_keeps_a_second_run_out_and_leaves_its_file_alone():
    Path("lock").write_text("mine")
    lock = Location.of("lock")
    for _ in range(2):
        with locked(lock, ""), pytest.raises(StreamPCAError, match="Busy"), locked(lock, "Busy"):
            pass
    assert Path("lock").read_text() == "mine"


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_disk_without_flock(cli, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    TABLE.to_parquet("x.parquet")
    words = ("update", "state", "x.parquet", "-k", 2, "-o", "m.npz")
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    for _ in range(2):
        cli(*words)
    cli("transform", "m.npz", "x.parquet", "-o", "s.npy")
    assert_scores("s.npy")
    assert sorted(os.listdir()) == ["m.npz", "s.npy", "state", "x.parquet"]
    with locked(Location.of("state/lock"), ""):
        assert "this disk has no locks" in cli(*words, code=2).stderr
