"""Whole jobs over a link that fails: once at every request, for good, or as an object changes."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import zarr

import streampca
from streampca import PCA, StreamPCAError
from streampca.fs.locations import Location
from streampca.fs.stores import retries
from tests.fs.scores import MODEL, X, assert_scores, save_partitions
from tests.reference import assert_right, correlated, save_zarr
from tests.relay import FAULTS, relayed
from tests.servers import ranged_web_server


class Link:
    """The files below "site" as a folder behind a relay, on S3 or on a web server."""

    def __init__(self, relay, top, options, store=None):
        self.relay, self.top, self.options, self.store = relay, top, options, store

    def open(self, name, **reading):
        if self.store:
            self.store.put(f"site/{name}", f"{self.top}/{name}", recursive=True)
        return streampca.open(f"{self.top}/{name}", storage_options=self.options, **reading)

    def fail_every_other(self, fault):
        """Make each request fail at its first attempt."""
        failed = set()

        def interfere(request):
            key = request.method, request.path, request.range
            failed.symmetric_difference_update([key])
            return fault if key in failed else None

        self.relay.interfere = interfere


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES_SECONDS", (0.0,) * 3)


@pytest.fixture(params=FAULTS)
def fault(request, monkeypatch):
    if request.param == "stall":
        monkeypatch.setattr(retries, "STALL_SECONDS", 0.25)
    return request.param


@pytest.fixture
def s3(options, store, url):
    Path("site").mkdir()
    with relayed(options["endpoint_url"]) as relay:
        yield Link(relay, url, options | {"endpoint_url": relay.url}, store)


@pytest.fixture
def web():
    Path("site").mkdir()
    with ranged_web_server("site") as site, relayed(site) as relay:
        # A client of its own takes up the timeout of the test.
        yield Link(relay, relay.url, {"skip_instance_cache": True})


@pytest.fixture(params=["s3", "web"])
def link(request):
    return request.getfixturevalue(request.param)


def test_a_fit_whose_every_request_fails_once(link, fault):
    zarr.create_array("site/x.zarr", data=X, chunks=(30, 4))
    link.fail_every_other(fault)
    assert_right(PCA(2).fit(link.open("x.zarr")), X)
    assert {request.fault for request in link.relay.requests} == {fault, None}


def test_a_transform_whose_every_request_fails_once(s3, fault):
    save_partitions("site/events")
    s3.fail_every_other(fault)
    name = "s.npy" if fault == "stall" else "s.parquet"
    MODEL.write_scores(s3.open("events"), f"{s3.top}/{name}", storage_options=s3.options)
    s3.store.get(f"{s3.top}/{name}", name, recursive=True)
    assert_scores(name)
    assert sorted(Location.of(s3.top, s3.options).names()) == ["events", name]


@pytest.mark.parametrize("stage", ["listing", "reading"])
def test_a_fault_that_lasts_is_an_error_and_leaves_no_output(link, fault, stage):
    save_partitions("site/events")

    def interfere(request):
        is_listing = "list-type" in request.path or request.path.rstrip("/").endswith("day=1")
        is_reading = request.method == "GET" and "day=1/" in request.path and not is_listing
        return fault if (is_listing if stage == "listing" else is_reading) else None

    link.relay.interfere = interfere
    with pytest.raises(StreamPCAError, match="events.*4 attempts failed.*Check the connection"):
        MODEL.write_scores(link.open("events"), "s.parquet")
    assert [path.name for path in Path().iterdir()] == ["site"]
    # The layers do not multiply. But a web server is asked with GET when HEAD fails, and aiohttp
    # repeats a request at once if its connection is dead.
    most = 4 * (1 if link.store else 2) * (2 if fault == "reset" else 1)
    assert sum(bool(request.fault) for request in link.relay.requests) <= most


@pytest.mark.parametrize(("name", "key"), [("s.npy", "/s.npy"), ("s.parquet", "day=1/part")])
def test_a_fault_that_lasts_while_writing_leaves_nothing_to_read(s3, fault, name, key):
    def interfere(request):
        if request.method == "PUT" and key in request.path:
            return "reset" if fault == "short" else fault  # the reply to a put has no body
        return None

    s3.relay.interfere, target = interfere, f"{s3.top}/{name}"
    with pytest.raises(StreamPCAError, match="cannot be written .4 attempts failed"):
        MODEL.write_scores(save_partitions(), target, storage_options=s3.options)
    with pytest.raises(StreamPCAError, match="no such file|has not finished"):
        PCA(1).fit(streampca.open(target, storage_options=s3.options))
    s3.relay.interfere = lambda request: None
    MODEL.write_scores("events", target, storage_options=s3.options)
    s3.store.get(target, name, recursive=True)
    assert_scores(name)


def test_a_long_upload_goes_in_parts_and_each_is_tried_again(s3, fault):
    data, file = np.arange(2_200_000.0).tobytes(), Location.of(f"{s3.top}/x", s3.options)
    faults = {"partNumber=1": fault, "partNumber=3": fault}
    s3.relay.interfere = lambda request: faults.pop(
        next((key for key in faults if key in request.path), None), None
    )
    with file.create() as out:
        out.write(data)
    assert s3.store.cat_file(file.path) == data


def test_a_slow_link_that_keeps_moving_never_times_out(link, monkeypatch):
    monkeypatch.setattr(retries, "STALL_SECONDS", 0.5)
    Path("site/x").write_bytes(bytes(5_000_000))
    link.open("x")
    link.relay.rate = 5e6
    assert Location.of(f"{link.top}/x", link.options).read_bytes() == bytes(5_000_000)


def test_an_object_that_is_replaced_between_two_ranges_and_put_back_is_noticed(link):
    values = correlated(300_000, 4)
    np.save("site/x.npy", values), np.save("other.npy", values * 2)
    data = link.open("x.npy")
    shutil.copy2("site/x.npy", "first.npy")

    def replace_for_later_ranges(request):
        is_later = request.range and not request.range.startswith("0-")
        shutil.copy2("other.npy" if is_later else "first.npy", "draft")
        Path("draft").replace("site/x.npy")
        link.open("x.npy")

    link.relay.interfere = one_at_a_time(replace_for_later_ranges)
    with pytest.raises(StreamPCAError, match="x.npy: changed while it was being read"):
        PCA(2).fit(data)


@pytest.mark.parametrize("change", ["rewritten", "removed"])
@pytest.mark.parametrize("key", ["c/3/0", "zarr.json"])
def test_a_file_of_a_zarr_store_that_changes_after_the_listing_is_noticed(s3, key, change):
    save_zarr("site/x", X, (10, 6))
    data = s3.open("x", absent="fill")
    path = Location.of(f"{s3.top}/x/{key}", s3.options).path

    def change_it(request):
        if request.path.endswith(key) and change == "removed":
            s3.store.rm_file(path)
        elif request.path.endswith(key):
            other = Path("site/x", key.replace("3", "2")).read_bytes()
            s3.store.pipe(path, other + b" " * (key == "zarr.json"))

    s3.relay.interfere = change_it
    with pytest.raises(StreamPCAError, match="changed while it was being read"):
        PCA(2).fit(data)


def one_at_a_time(function):
    lock = threading.Lock()

    def locked(request):
        with lock:
            return function(request)

    return locked


def test_a_put_whose_reply_was_lost_is_not_taken_for_a_strangers(s3):
    file = Location.of(f"{s3.top}/m", s3.options)
    s3.store.pipe(file.path, b"ours")  # as an attempt that went through would have
    with file.create(may_replace=lambda: False) as out:
        out.write(b"ours")
    assert s3.store.cat_file(file.path) == b"ours"
