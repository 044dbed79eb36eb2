"""Against a real S3 server on loopback."""

import os
import subprocess
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import s3fs
import xarray as xr
import zarr

import streampca
from streampca import PCA, StreamPCAError
from streampca.fs.locations import Location
from streampca.fs.stores import retries
from streampca.store.manifest import Manifest
from streampca.store.state import State
from tests.engine.test_survival import Counted
from tests.reference import assert_right, centred, correlated, save_zarr
from tests.servers import COMMAND, SECRET, as_environment, dask_processes, s3_server

X = correlated(3000, 6)
TABLE = pd.DataFrame(X, columns=list("abcdef"))


def folder_of_parquet(path):
    TABLE.assign(day=np.arange(3000) // 1000).to_parquet(path, partition_cols=["day"])


WRITERS = {
    "x.zarr": lambda path: save_zarr(path, X),
    "sharded.zarr": lambda path: save_zarr(path, X, shards=(500, 6)),
    "x.npy": lambda path: np.save(path, X),
    "x.csv": lambda path: TABLE.to_csv(path),
    "x.csv.gz": lambda path: TABLE.to_csv(path),
    "x.nc": lambda path: xr.DataArray(X, dims=("t", "x"), name="v").to_netcdf(
        path, engine="h5netcdf"
    ),
    "events": folder_of_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_inputs(name, store, options, url):
    WRITERS[name](name)
    store.put(name, f"{url}/{name}", recursive=True)
    data = streampca.open(f"{url}/{name}", storage_options=options)
    pca = PCA(3).fit(data)
    assert_right(pca, X)
    np.testing.assert_allclose(
        np.asarray(pca.transform(data)), centred(X) @ pca.components_.T, atol=1e-12
    )


@pytest.mark.parametrize("name", ["s.zarr", "s.npy", "s.parquet", "s.csv"])
def test_outputs_are_all_or_nothing(name, store, options, url):
    def stored():
        store.get(f"{url}/{name}", copy := f"{uuid.uuid4().hex}-{name}", recursive=True)
        readers = {
            "zarr": zarr.load,
            "npy": np.load,
            "parquet": pd.read_parquet,
            "csv": pd.read_csv,
        }
        return np.asarray(readers[name[2:]](copy))

    pca, target, bad = PCA(2).fit(X), f"{url}/{name}", np.r_[X, np.full((1, 6), np.inf)]
    pca.write_scores(save_zarr("x.zarr", X), target, storage_options=options)
    for data, overwrite, message in ((X, False, "exists"), (bad, True, "infinite")):
        with pytest.raises(StreamPCAError, match=message):
            pca.write_scores(data, target, overwrite=overwrite, storage_options=options)
        np.testing.assert_allclose(stored(), pca.transform(X), atol=1e-12)
    pca.write_scores(X[:7], target, overwrite=True, storage_options=options)
    assert stored().shape == (7, 2)
    assert [path.rpartition("/")[2] for path in store.ls(url)] == [name]


def test_outputs_that_would_do_harm_or_fail_late_are_refused(store, options, url):
    store.pipe(f"{url}/run1/s.zarr/precious", b"x")
    for target, message in (
        (f"{url}/run[1]/s.zarr", "may not hold"),
        ("s3://typo/s.npy", "cannot be written"),
    ):
        with pytest.raises(StreamPCAError, match=message):
            PCA(2).fit(X).write_scores(X * np.inf, target, storage_options=options)
    assert store.cat(f"{url}/run1/s.zarr/precious") == b"x"


def test_models_and_checkpoints_hold_no_credentials(store, options, url):
    big = correlated(160_000, 48)
    store.put(save_zarr("x.zarr", big, (4000, 48)), f"{url}/x.zarr", recursive=True)
    pca = PCA(3, checkpoint=f"{url}/ckpt", n_jobs=1)
    with pytest.raises(KeyboardInterrupt):
        pca.fit(
            streampca.open(f"{url}/x.zarr", storage_options=options, preprocess=Counted(99_000))
        )
    written = list(store.cat(f"{url}/ckpt/*").values())
    pca.fit(
        streampca.open(f"{url}/x.zarr", storage_options=options, preprocess=(rest := Counted()))
    )
    assert rest.rows < len(big)
    assert not store.exists(f"{url}/ckpt")
    pca.save(f"{url}/m.npz", storage_options=options)
    assert_right(streampca.load(f"{url}/m.npz", storage_options=options), big)
    for data in (*written, store.cat(f"{url}/m.npz")):
        assert SECRET.encode() not in data
        assert SECRET.encode("utf-32-le") not in data


def test_update_and_two_updates_at_once(store, options, url):
    folder_of_parquet("events")
    for day in (0, 1, 2):
        store.put(f"events/day={day}", f"{url}/events/day={day}", recursive=True)
        slow = State(Location.of(f"{url}/state", options))
        data = streampca.open(f"{url}/events", storage_options=options)
        pca = streampca.update(f"{url}/state", data, PCA(3))
        assert (pca.changes_.read, pca.changes_.unchanged) == (1, day)
        with pytest.raises(StreamPCAError, match="another update finished first"):
            slow.commit(Manifest(model_key="of the slower run"))
    assert_right(streampca.update(f"{url}/state", data, PCA(4)), X, any_signs=True)


def test_separate_processes_fit_and_transform_through_the_cli(store, options, url):
    folder_of_parquet("events")
    store.put("events", f"{url}/events", recursive=True)
    env = as_environment(options)
    with dask_processes(env) as (_, address):
        for words in (
            f"fit {url}/events -k 2 -o {url}/m.npz --scheduler {address} --checkpoint {url}/ckpt",
            f"transform {url}/m.npz {url}/events -o {url}/s.parquet --scheduler {address}",
            f"transform {url}/m.npz events -o s.zarr --scheduler-file scheduler/file.json",
        ):
            subprocess.run([*COMMAND, *words.split()], env=os.environ | env, check=True)
    pca = streampca.load(f"{url}/m.npz", storage_options=options)
    assert_right(pca, X)
    store.get(f"{url}/s.parquet", "s.parquet", recursive=True)
    assert Path("s.parquet/_SUCCESS").exists()
    for scores in (pd.read_parquet("s.parquet")[["pc1", "pc2"]], zarr.load("s.zarr")):
        np.testing.assert_allclose(scores, centred(X) @ pca.components_.T, atol=1e-12)


def test_a_server_that_goes_away_is_an_error_and_never_fill_values(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES_SECONDS", (0.0,))
    with s3_server("s3") as (server, options):
        s3fs.S3FileSystem(**options).put(
            save_zarr("x.zarr", X, (10, 6)), "bucket/x.zarr", recursive=True
        )

        def pull_the_plug(block):
            """It is first tried on made-up rows, between the metadata and the chunks."""
            server.kill()
            return block

        impatient = options | {"config_kwargs": {"retries": {"max_attempts": 0}}}
        data = streampca.open(
            "s3://bucket/x.zarr", storage_options=impatient, preprocess=pull_the_plug
        )
        with pytest.raises(StreamPCAError, match="s3://bucket/x.zarr.* cannot be read"):
            PCA(2).fit(data)
