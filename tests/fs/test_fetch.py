"""The read pipeline, against a real store: which requests it sends, and what it holds."""

import tempfile
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from streampca.data.memory.block_store import BlockStore
from streampca.fs.fetch.ahead import fetch_each, fetch_present, reading_ahead
from streampca.fs.fetch.wanted import Wanted
from streampca.fs.locations import Location
from tests.relay import relayed

DATA = np.random.default_rng(0).bytes(10_000_000)


@pytest.fixture(scope="module")
def options(options):
    import s3fs

    small = {f"bucket/small/{number}": DATA[number:][:1000] for number in range(40)}
    s3fs.S3FileSystem(**options).pipe(small | {"bucket/large": DATA})
    return options


@pytest.fixture
def relay(options):
    with relayed(options["endpoint_url"]) as relay:
        yield relay


@pytest.fixture
def bucket(options, relay):
    return Location.of("s3://bucket", options | {"endpoint_url": relay.url})


def assert_gives_the_bytes(wanted):
    for each, fetched in zip(wanted, fetch_present(wanted), strict=True):
        for start, stop in each.ranges:
            assert fetched.read(start, stop) == DATA[start:stop]


@pytest.mark.parametrize("room", [300_000, 2_000_000, 100_000_000])
@pytest.mark.parametrize("seed", range(3))
def test_any_ranges_come_back_right_and_no_byte_twice(bucket, relay, room, seed):
    cuts = np.sort(np.random.default_rng(seed).choice(len(DATA), 60, replace=False)).tolist()
    ranges = list(zip(cuts[::2], cuts[1::2], strict=True))
    wanted = [Wanted.of(bucket / "large", *ranges[start : start + 5]) for start in range(0, 30, 5)]
    with reading_ahead([wanted[:2], wanted[2:]], room):
        assert_gives_the_bytes(wanted[:2])
        assert_gives_the_bytes(wanted[2:])
    asked = sorted(tuple(map(int, request.range.split("-"))) for request in relay.requests)
    assert all(earlier[1] < later[0] for earlier, later in pairwise(asked))


def test_neighbours_share_a_request_and_distant_ranges_do_not(bucket, relay):
    starts = [*range(0, 100_000, 2000), 9_000_000]
    assert_gives_the_bytes([Wanted.of(bucket / "large", (start, start + 1000)) for start in starts])
    assert sorted(request.range for request in relay.requests) == ["0-98999", "9000000-9000999"]


def test_slabs_that_follow_each_other_share_a_request_for_each_row(bucket, relay):
    rows = range(0, len(DATA), 1_000_000)
    wanted = [
        Wanted.of(bucket / "large", *((row + slab, row + slab + 1000) for row in rows))
        for slab in range(0, 20_000, 1000)
    ]
    assert_gives_the_bytes(wanted)
    assert len(relay.requests) == len(rows)


def test_the_files_of_later_parts_are_fetched_while_the_first_is_read(bucket, relay):
    relay.delay = 0.5
    lists = [[Wanted.whole(bucket / f"small/{number}", about_bytes=1000)] for number in range(8)]
    with reading_ahead(lists, room=1_000_000):
        for number, wanted in enumerate(lists):
            for fetched in fetch_present(wanted):
                assert fetched.read(0, fetched.size) == DATA[number:][:1000]
    assert len(relay.requests) == relay.most_at_once == 8


def test_no_more_is_fetched_ahead_than_there_is_room_for(bucket, relay):
    wanted = [Wanted.of(bucket / f"small/{number}", (0, 1000)) for number in range(40)]
    with reading_ahead([wanted], room=5000):
        for taken, _ in enumerate(fetch_present(wanted)):
            assert len(relay.requests) <= taken + 5
    assert len(relay.requests) == 40


def test_a_reader_that_skips_its_list_holds_nothing_up(bucket):
    skipped = [Wanted.of(bucket / "large", (0, 5_000_000))]
    wanted = [Wanted.of(bucket / "large", (6_000_000, 7_000_000))]
    with reading_ahead([skipped, wanted], room=2_000_000):
        assert_gives_the_bytes(wanted)


def test_without_scratch_space_what_is_too_large_is_fetched_as_it_is_read(bucket, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "not there")
    wanted = [Wanted.of(bucket / "large", (5, 3_000_000))]
    with reading_ahead([wanted], room=1_000_000):
        assert_gives_the_bytes(wanted)


def test_bytes_that_were_not_named_can_still_be_read(bucket):
    for fetched in fetch_present([Wanted.of(bucket / "large", (100, 200))]):
        file = fetched.as_file(len(DATA))
        file.seek(150)
        assert file.read(100) == DATA[150:250]
        file.seek(-8, 2)
        assert file.read(100) == DATA[-8:]


@pytest.mark.parametrize("remote", [True, False])
def test_an_absent_file(bucket, remote):
    wanted = [Wanted.whole((bucket if remote else Location.of(".")) / "none", about_bytes=10)]
    assert list(fetch_each(wanted, absent_ok=True)) == [None]
    with pytest.raises(FileNotFoundError):
        list(fetch_each(wanted))


@pytest.mark.parametrize("fault", ["503", "reset", "short"])
def test_a_request_that_fails_once_is_tried_again(bucket, relay, fault):
    faults = [fault]
    relay.interfere = lambda request: faults.pop() if faults else None
    assert_gives_the_bytes([Wanted.of(bucket / "large", (7, 1_000_000))])
    assert [request.fault for request in relay.requests] == [fault, None]


@pytest.mark.parametrize("memory_bytes", [0, 300_000, 10_000_000])
def test_kept_downloads_give_any_range_and_ask_for_each_byte_once(memory_bytes, monkeypatch):
    rng, asked = np.random.default_rng(0), []
    data, file = rng.bytes(1_000_000), Location.of("memory://kept/x")
    file.write_bytes(data)

    def download(location, start, stop, real=Location.download):
        asked.append(stop - start)
        return real(location, start, stop)

    monkeypatch.setattr(Location, "download", download)
    with closing(BlockStore(memory_bytes, use_scratch=True)) as store:
        for start in rng.integers(0, 950_000, 40).tolist():
            stop = start + int(rng.integers(1, 50_000))
            assert store.downloads.download(file, start, stop) == data[start:stop]
        assert store.downloads.download(file, 0, len(data)) == data
    assert sum(asked) == len(data)
