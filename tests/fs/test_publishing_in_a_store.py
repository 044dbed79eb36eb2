"""Replacing outputs on a real S3 server, where nothing can be renamed."""

import json
import uuid

import numpy as np
import pytest

import streampca
from streampca import PCA, StreamPCAError
from streampca.fs.locations import Location
from streampca.fs.outputs import is_unfinished
from tests.fs.scores import MODEL, SCORES, TABLE, X, assert_scores, batches_then, save_partitions
from tests.reference import assert_right
from tests.relay import relayed


def assert_stored(store, target, expected=SCORES):
    """The target holds these scores, and nothing else lies beside it."""
    folder, _, name = target.rpartition("/")
    copy = f"{uuid.uuid4().hex}-{name}"
    store.get(target, copy, recursive=True)
    assert_scores(copy, expected)
    assert [path.rpartition("/")[2] for path in store.ls(folder)] == [name]


@pytest.fixture
def guest(store, options):
    """Yields a new bucket, the options of a guest in it, and a function that limits the guest."""
    bucket = uuid.uuid4().hex
    store.mkdir(bucket)

    def deny(action=None, keys=None):
        everything = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
        rules = [{"Effect": "Allow", "Action": "s3:*", "Resource": everything}]
        if action:
            rules.append(
                {"Effect": "Deny", "Action": action, "Resource": f"arn:aws:s3:::{bucket}/{keys}"}
            )
        policy = {"Version": "2012-10-17", "Statement": [r | {"Principal": "*"} for r in rules]}
        store.call_s3("put_bucket_policy", Bucket=bucket, Policy=json.dumps(policy))

    deny()
    return f"s3://{bucket}", {"anon": True, "endpoint_url": options["endpoint_url"]}, deny


def test_a_folder_is_replaced_by_one_file_and_the_reverse(store, options, url):
    target = f"{url}/s.parquet"
    for data, keys in ((save_partitions(), 4), (TABLE, 1), (save_partitions("two", 2), 3)):
        MODEL.write_scores(data, target, overwrite=True, storage_options=options)
        assert_stored(store, target)
        assert len(store.find(url)) == keys


def test_the_marker_goes_first_and_comes_back_last(options, url):
    MODEL.write_scores(save_partitions(), f"{url}/s.parquet", storage_options=options)
    with relayed(options["endpoint_url"]) as relay:
        through = options | {"endpoint_url": relay.url}
        store = Location.of(url, options).fs
        states = []
        relay.interfere = lambda _: states.append(frozenset(store.find(f"{url}/s.parquet")))
        two_days = save_partitions("two", 2)
        MODEL.write_scores(two_days, f"{url}/s.parquet", overwrite=True, storage_options=through)
    marked = {keys for keys in states if any(key.endswith("_SUCCESS") for key in keys)}
    assert sorted(map(len, marked)) == [3, 4]
    assert marked < set(states)


@pytest.mark.parametrize(
    ("action", "keys", "new"),
    [
        ("s3:DeleteObject", "s.parquet/day=2/*", "two"),
        ("s3:DeleteObject", "s.parquet/day=2/*", "x.parquet"),
        ("s3:PutObject", "s.parquet/day=1/*", "two"),
        ("s3:PutObject", "s.parquet/_SUCCESS", "two"),
    ],
)
def test_a_refused_key_is_an_error_and_the_rerun_finishes_from_the_staged_pieces(
    store, guest, action, keys, new
):
    bucket, options, deny = guest
    target = f"{bucket}/s.parquet"
    save_partitions("two", 2)
    TABLE.to_parquet("x.parquet")
    MODEL.write_scores(save_partitions(), target, storage_options=options)
    deny(action, keys)
    with pytest.raises(StreamPCAError, match="cannot be written"):
        MODEL.write_scores(new, target, overwrite=True, storage_options=options)
    assert not store.exists(f"{target}/_SUCCESS")
    assert is_unfinished(Location.of(f"{target}/day=0", options))
    deny("s3:PutObject", "*/pieces/*")
    MODEL.write_scores(new, target, storage_options=options)
    assert_stored(store, target)


def test_another_job_does_not_take_over_what_was_staged(store, guest):
    bucket, options, deny = guest
    deny("s3:PutObject", "s.zarr/zarr.json")
    with pytest.raises(StreamPCAError, match="cannot be written"):
        MODEL.write_scores(save_partitions(), f"{bucket}/s.zarr", storage_options=options)
    deny()
    MODEL.write_scores("events/day=0", f"{bucket}/s.zarr", storage_options=options)
    assert_stored(store, f"{bucket}/s.zarr", SCORES[:30])


def test_keys_of_others_survive(store, options, url):
    MODEL.write_scores(TABLE, f"{url}/s.zarr", storage_options=options)
    mine = {f"{url}/{key}": b"mine" for key in ("s.zarr/notes", ".s.npy.partial/notes", "s.npy")}
    with pytest.raises(StreamPCAError, match="exists already"):
        data = batches_then(lambda: store.pipe(mine))
        MODEL.write_scores(data, f"{url}/s.npy", storage_options=options)
    with pytest.raises(StreamPCAError, match="did not write"):
        MODEL.write_scores(TABLE, f"{url}/s.zarr", overwrite=True, storage_options=options)
    assert {key: store.cat_file(key) for key in mine} == mine


def test_a_key_that_is_taken_after_the_last_check_is_not_replaced(store, options, url):
    def take_the_name():
        store.pipe(f"{url}/m.npz", b"mine")
        return False

    creating = Location.of(f"{url}/m.npz", options).create(may_replace=take_the_name)
    with pytest.raises(FileExistsError), creating as file:
        file.write(b"ours")
    assert store.cat(f"{url}/m.npz") == b"mine"


def test_partitions_whose_names_look_like_patterns(store, options, url):
    for folder, rows in (("tag=[a]", slice(45)), ("tag=b*", slice(45, None))):
        with Location.of(f"events/{folder}/x.parquet").create() as file:
            TABLE[rows].to_parquet(file)
    for _ in range(2):
        MODEL.write_scores("events", f"{url}/s.parquet", overwrite=True, storage_options=options)
    assert len(store.find(url)) == 3


@pytest.mark.parametrize("cache", ["filecache", "simplecache", "blockcache"])
def test_a_cached_url_is_the_store_itself(store, options, url, cache):
    chained = {"s3": options, cache: {"cache_storage": "cache"}}
    for values in (X, X**2):
        with store.open(f"{url}/x.npy", "wb") as file:
            np.save(file, values)
        data = streampca.open(f"{cache}::{url}/x.npy", storage_options=chained)
        assert_right(pca := PCA(2).fit(data), values)
    pca.save(f"{cache}::{url}/m.npz", storage_options=chained)
    assert_right(streampca.load(f"{url}/m.npz", storage_options=options), X**2)
    with pytest.raises(StreamPCAError, match="overlaps"):
        pca.write_scores(data, f"{url}/x.npy", overwrite=True, storage_options=options)


@pytest.mark.parametrize("url", ["memory://x", "http://127.0.0.1:1/x", "s3a://bucket/x"])
def test_no_listing_is_cached(options, url):
    given = options | {"use_listings_cache": True} if url.startswith("s3") else {}
    assert Location.of(url, given).fs.storage_options["use_listings_cache"] is False


def test_a_name_that_was_taken_for_a_moment_counts_as_taken(options):
    key = Location.of("s3://bucket/briefly-there", options)
    key.write_bytes(b"of another run")

    def remove_after_the_refusal(request):
        if request.method == "HEAD":
            key.remove()

    with relayed(options["endpoint_url"]) as relay:
        relay.interfere = remove_after_the_refusal
        ours = Location.of(str(key), options | {"endpoint_url": relay.url})
        with pytest.raises(FileExistsError), ours.create(may_replace=lambda: False) as file:
            file.write(b"ours")
    assert not key.exists()


def once_at(relay, method, ending, act):
    """Call `act` before the first such request goes through, and return the list of its results."""
    results = []

    def interfere(request):
        if request.method == method and ending in request.path and not results:
            results.append(None)
            results[0] = act()

    relay.interfere = interfere
    return results


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize("moment", ["/finished/", "/publishing"])
def test_a_second_run_is_refused_and_does_no_harm(store, options, url, incremental, moment):
    target = f"{url}/s.parquet"
    MODEL.write_scores(save_partitions("two", 2), target, storage_options=options)

    def run_another():
        with pytest.raises(StreamPCAError) as refusal:
            MODEL.write_scores(TABLE, target, overwrite=True, storage_options=options)
        return refusal

    with relayed(options["endpoint_url"]) as relay:
        refusals = once_at(relay, "PUT", moment, run_another)
        MODEL.write_scores(
            save_partitions(),
            target,
            overwrite=True,
            incremental=incremental,
            storage_options=options | {"endpoint_url": relay.url},
        )
    assert refusals[0].match("another run is writing it")
    assert_stored(store, target)


def test_a_run_that_has_lost_its_lease_leaves_the_old_output(store, options, url):
    target, lease = f"{url}/s.parquet", f"{url}/.s.parquet.partial/lock"
    MODEL.write_scores(save_partitions(), target, storage_options=options)
    with relayed(options["endpoint_url"]) as relay:
        through = options | {"endpoint_url": relay.url}

        def take_over(request):
            if "/finished/" in request.path:
                store.pipe(lease, b"of a run that took this one for dead")

        relay.interfere = take_over
        with pytest.raises(StreamPCAError, match="another run is writing it"):
            MODEL.write_scores("events/day=0", target, overwrite=True, storage_options=through)
    store.rm(lease)
    assert_stored(store, target)


def test_a_run_that_has_lost_its_lease_does_not_replace_a_single_file(store, options, url):
    target, lease = f"{url}/s.npy", f"{url}/.s.npy.partial/lock"
    MODEL.write_scores(TABLE, target, storage_options=options)
    before = store.cat(target)
    data = batches_then(lambda: store.pipe(lease, b"of a run that took this one for dead"))
    with pytest.raises(StreamPCAError, match="another run is writing it"):
        PCA(1).fit(TABLE).write_scores(data, target, overwrite=True, storage_options=options)
    assert store.cat(target) == before


def test_a_rerun_removes_the_trial_key_of_a_run_that_was_cut_off(store, guest):
    bucket, options, deny = guest
    deny("s3:DeleteObject", ".streampca-*")
    with pytest.raises(StreamPCAError, match="cannot be written"):
        MODEL.write_scores(TABLE, f"{bucket}/s.npy", storage_options=options)
    assert len(store.find(bucket)) == 1
    deny()
    MODEL.write_scores(TABLE, f"{bucket}/s.npy", storage_options=options)
    assert_stored(store, f"{bucket}/s.npy")
