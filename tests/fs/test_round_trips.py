"""How many requests the work around the readers takes on S3, and that they go side by side."""

import io
import threading
from collections import Counter

import numpy as np
import pytest

import streampca
from streampca import PCA
from streampca.formats.listing import list_inputs
from streampca.fs.stamps import first_changed
from streampca.fs.stores import s3
from streampca.jobs.write import job
from tests.fs.scores import MODEL, TABLE, X, assert_scores
from tests.reference import assert_right, save_zarr
from tests.relay import relayed

DAYS = 30


@pytest.fixture
def relay(options, store, url):
    """A relay to a store that holds a table of partitions, and a Zarr store beside it."""
    files = {f"{url}/z.zarr/zarr.json": b"{}", f"{url}/z.zarr/c/0": b"0"}
    for day in range(DAYS):
        TABLE[3 * day :][:3].to_parquet(file := io.BytesIO(), index=False)
        files[f"{url}/events/day={day}/x.parquet"] = file.getvalue()
    store.pipe(files)
    with relayed(options["endpoint_url"]) as started:
        started.options = options | {"endpoint_url": started.url}
        yield started


def taken(relay):
    """Count the requests by kind, and start anew."""
    kinds = Counter("LIST" if "list-type" in each.path else each.method for each in relay.requests)
    relay.requests.clear()
    return kinds


@pytest.mark.parametrize(
    ("name", "files", "listings"),
    [
        ("events", DAYS, 1),
        ("z.zarr", 1, 1),
        # Of these, twelve are for the log of a table in the three folders above the partitions.
        ("events/day=*/*.parquet", DAYS, 14),
        ("events/day=1?", 10, 15),
        ("*/**/x.parquet", DAYS, 14),
    ],
)
def test_an_input_is_listed_and_stamped_again_without_a_request_for_each_file(
    relay, url, name, files, listings
):
    listing = list_inputs([f"{url}/{name}"], relay.options)
    assert len(listing.files) == files
    kinds = taken(relay)
    assert (kinds["HEAD"], kinds["LIST"]) == (1, listings)
    assert first_changed([file.dependency for file in listing.files]) is None
    assert sum(taken(relay).values()) <= 2


def test_a_zarr_fit_takes_one_round_trip_before_its_chunks_and_none_after(relay, store, url):
    store.put(save_zarr("x.zarr", X, (30, 6)), f"{url}/x.zarr", recursive=True)
    first_three = threading.Barrier(3, timeout=30)  # breaks unless they are sent side by side

    def wait_for_the_others(request):
        if "/c/" not in request.path:
            first_three.wait()

    relay.interfere = wait_for_the_others
    assert_right(PCA(2).fit(streampca.open(f"{url}/x.zarr", storage_options=relay.options)), X)
    assert taken(relay) == {"LIST": 1, "HEAD": 1, "GET": 1 + 3}


def test_a_change_is_seen_on_any_page_of_a_listing(relay, store, url, monkeypatch):
    monkeypatch.setattr(s3, "_PAGE_KEYS", 7)
    monkeypatch.setattr(s3, "_RUN_KEYS", 20)
    files = [file.dependency for file in list_inputs([f"{url}/events"], relay.options).files]
    for file in files[::-9]:
        store.pipe(file.location.path, b"other")
        assert first_changed(files) == file.location


def test_small_scores_are_never_stored_and_read_back(relay, store, url):
    data = streampca.open(f"{url}/events", storage_options=relay.options)
    MODEL.write_scores(data, f"{url}/s.npy", storage_options=relay.options)
    assert not [each for each in relay.requests if "/pieces/" in each.path]
    puts = [each.path for each in relay.requests if each.method == "PUT"]
    # The lease is renewed by the clock, and one tries whether the folder can be written to.
    assert len([path for path in puts if not path.endswith("/lock")]) == 2
    store.get(f"{url}/s.npy", "s.npy")
    assert_scores("s.npy")


@pytest.mark.parametrize("name", ["s.npy", "s.zarr", "s.parquet"])
def test_larger_scores_are_staged_side_by_side(relay, store, url, monkeypatch, name):
    monkeypatch.setattr(job, "_MOST_HELD_FOR_STORE", 0)
    TABLE.assign(day=np.arange(90) // 10).to_parquet("days", partition_cols=["day"])
    relay.delay = 0.04
    MODEL.write_scores("days", f"{url}/{name}", storage_options=relay.options)
    assert relay.most_at_once > 3
    store.get(f"{url}/{name}", name, recursive=True)
    assert_scores(name)
    assert not store.exists(f"{url}/.{name}.partial")


def test_a_model_is_saved_in_two_round_trips_and_loaded_in_one(relay, url):
    MODEL.save(f"{url}/m.npz", storage_options=relay.options)
    assert taken(relay) == {"HEAD": 1, "LIST": 1, "PUT": 1}
    streampca.load(f"{url}/m.npz", storage_options=relay.options)
    assert taken(relay) == {"GET": 1}


def test_an_update_reads_no_summary_back_and_an_idle_one_opens_no_partition(relay, url):
    def night():
        data = streampca.open(f"{url}/events", storage_options=relay.options)
        return streampca.update(f"{url}/state", data, PCA(2))

    relay.delay = 0.04
    assert_right(night(), X)
    assert relay.most_at_once > 5
    assert not [
        each for each in relay.requests if each.method == "GET" and each.path.endswith(".npz")
    ]
    taken(relay)
    assert night().changes_.read == 0
    assert taken(relay) == {"LIST": 4, "HEAD": 3, "GET": 2, "PUT": 2, "DELETE": 2}
