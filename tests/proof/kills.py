"""Kill a job at a random moment, and check what is left and what a rerun gives.

The full form is `python -m tests.proof.kills --kills 1000`. Commands are forked from a process that
has done the imports, so that a kill strikes the work and not the start.
"""

import argparse
import io
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import zarr
from fsspec.implementations.dirfs import DirFileSystem
from zarr.buffer import cpu

from tests.reference import correlated, save_zarr
from tests.relay import relayed
from tests.servers import as_environment, s3_server

SIGNALS = ("SIGKILL", "SIGKILL", "SIGTERM", "SIGINT")
FOREIGN = ("out/notes.txt", "out/state/notes.txt", "out/checkpoint/notes.txt")
ERRORS, ERROR_SHARE = ("503", "reset", "short"), 0.02  # of the requests to the store
STORE_SHARE, CLUSTER_SHARE = 0.25, 0.2  # of the kills
PRELOADED = [
    "tests.reference",
    "tests.servers",
    "pandas",
    "streampca.cli.invocation",
    "streampca.jobs.fit",
    "streampca.jobs.write",
    "streampca.jobs.update.run",
    "pyarrow.parquet",
    "scipy.linalg",
    "distributed",
    "s3fs",
]


def read_model(files, path):
    return np.load(io.BytesIO(files.cat(path)))["components"] if files.exists(path) else None


def read_zarr(files, path):
    if not files.exists(f"{path}/zarr.json"):
        return None
    store = {
        name.removeprefix(f"{path}/"): cpu.Buffer.from_bytes(files.cat(name))
        for name in files.find(path)
    }
    return zarr.open_array(zarr.storage.MemoryStore(store, read_only=True), mode="r")[:]


def read_parquet(files, path):
    return pd.read_parquet(io.BytesIO(files.cat(path))).to_numpy() if files.exists(path) else None


def read_folder(files, path):
    if not files.exists(f"{path}/_SUCCESS"):
        return None
    names = sorted(name for name in files.find(path) if name.endswith(".parquet"))
    return np.vstack([read_parquet(files, name) for name in names])


@dataclass(frozen=True, kw_only=True)
class Job:
    """A command, in which @ stands for the folder of the experiment."""

    command: str
    output: str
    read: Callable  # gives None unless the output is marked complete
    before: str | None = None  # the command of the night before


RESUMABLE = "--checkpoint @/out/checkpoint --overwrite"
JOBS = {
    "fit": Job(command=f"fit @/in/x.zarr -k 8 {RESUMABLE}", output="out/m.npz", read=read_model),
    "transform to Zarr": Job(
        before="transform @/in/old.npz @/in/x.zarr",
        command=f"transform @/in/new.npz @/in/x.zarr {RESUMABLE}",
        output="out/s.zarr",
        read=read_zarr,
    ),
    "transform to Parquet": Job(
        command=f"transform @/in/new.npz @/in/x.zarr {RESUMABLE}",
        output="out/s.parquet",
        read=read_parquet,
    ),
    "incremental": Job(
        before="transform @/in/old.npz @/in/days --where day<=5 --incremental",
        command="transform @/in/new.npz @/in/days --where day>=2 --incremental",
        output="out/days.parquet",
        read=read_folder,
    ),
    "update": Job(
        before="update @/out/state @/in/days -k 4 --window 2",
        command="update @/out/state @/in/days -k 4",
        output="out/latest.npz",
        read=read_model,
    ),
}


def _command(words, environment, log):
    from streampca.cli.commands import main

    os.environ.update(environment)
    with open(log, "w", buffering=1) as sys.stderr, open(os.devnull, "w") as sys.stdout:
        main(words)


@dataclass(frozen=True, kw_only=True)
class Setting:
    """Where the files lie, and what does the work."""

    url: str
    files: DirFileSystem  # the same place, reached with no injected errors
    cluster: object = None

    def start(self, job, command):
        words = [*command.split(), "-o", f"@/{job.output}", "--memory-limit", "128MB"]
        words = [word.replace("@", self.url) for word in words]
        if self.cluster:
            words += ["--scheduler", self.cluster.scheduler_address]
        arguments = [words, dict(os.environ), os.path.abspath("log")]
        process = multiprocessing.get_context("forkserver").Process(target=_command, args=arguments)
        process.start()
        return process

    def complete(self, job, command):
        """Run a command to its end, and return its notes."""
        return finished(self.start(job, command))

    def reset(self, job):
        """Make things as they are before the job, and return its output as it then is."""
        if self.files.exists("out"):
            self.files.rm("out", recursive=True)
        for name in FOREIGN:
            self.files.makedirs(name.rpartition("/")[0], exist_ok=True)
            self.files.pipe(name, name.encode())
        if job.before:
            self.complete(job, job.before)
        return job.read(self.files, job.output)

    def inputs(self):
        found = self.files.find("in", detail=True)
        return {name: info.get("ETag") or info["mtime"] for name, info in found.items()}


def finished(process):
    process.join(120)
    notes = Path("log").read_text()
    assert process.exitcode == 0, notes
    return notes


def write_inputs(rows):
    import streampca

    values = np.tile(correlated(20_000, 32, decay=0.9, dtype=np.float32), (rows // 20_000, 1))
    save_zarr("disk/in/x.zarr", values, (16_384, 32))
    for day, piece in enumerate(np.split(values[:80_000], 8)):
        Path(f"disk/in/days/day={day}").mkdir(parents=True)
        table = pd.DataFrame(piece * (1 + day / 10)).add_prefix("x")
        table.to_parquet(f"disk/in/days/day={day}/part.parquet")
    streampca.PCA(4).fit(values[:100]).save("disk/in/old.npz")
    streampca.PCA(4).fit(values).save("disk/in/new.npz")


def start_store(stack, rng, seen):
    """Return the files of a MinIO that commands reach through a relay that injects errors."""
    _, options = stack.enter_context(s3_server("minio"))
    relay = stack.enter_context(relayed(options["endpoint_url"]))

    def interfere(request):
        if rng.random() < ERROR_SHARE:
            seen["injected errors"] += 1
            return rng.choice(ERRORS)
        return None

    relay.interfere = interfere
    os.environ.update(as_environment({"endpoint_url": relay.url}))
    store = fsspec.filesystem("s3", use_listings_cache=False, **options)
    store.put("disk/in", "bucket/in", recursive=True)
    return DirFileSystem("bucket", store)


def strike(process, fault, setting, rng):
    """Deal the blow, and return whether the job was still running."""
    was_running = process.is_alive()
    if fault == "worker":
        pid = rng.choice(list(setting.cluster.workers.values())).pid
        with suppress(ProcessLookupError, TypeError):  # it may still be restarting
            os.kill(pid, signal.SIGKILL)
        finished(process)
        return was_running
    if was_running:
        os.kill(process.pid, getattr(signal, fault))
    process.join(120)
    assert process.exitcode is not None, "the job did not stop"
    return process.exitcode != 0


def kill_once(job, setting, fault, uninterrupted, rng):
    """Return whether the kill struck mid-run, and whether the rerun went on from a checkpoint."""
    expected, seconds = uninterrupted
    earlier, inputs = setting.reset(job), setting.inputs()
    process = setting.start(job, job.command)
    time.sleep(rng.uniform(0, seconds))
    struck = strike(process, fault, setting, rng)
    left = job.read(setting.files, job.output)
    assert left is None or any(np.array_equal(left, whole) for whole in (earlier, expected))

    resumed = "resuming" in setting.complete(job, job.command)
    np.testing.assert_array_equal(job.read(setting.files, job.output), expected)
    assert all(setting.files.cat(name) == name.encode() for name in FOREIGN)
    assert setting.inputs() == inputs
    scratch = [name for name in setting.files.find("out") if ".partial" in name or "point/" in name]
    assert scratch == ["out/checkpoint/notes.txt"], scratch
    return struck, resumed


def run(kills, *, rows=400_000, seed=0, store_share=STORE_SHARE, cluster_share=CLUSTER_SHARE):
    """In the working directory. Return how often each thing happened."""
    from distributed import LocalCluster

    multiprocessing.set_forkserver_preload(PRELOADED)
    write_inputs(rows)
    seen, uninterrupted = Counter(), {}
    with ExitStack() as stack:
        disk = os.path.abspath("disk")
        places = {"disk": (disk, DirFileSystem(disk, fsspec.filesystem("file")))}
        if store_share:
            places["MinIO"] = ("s3://bucket", start_store(stack, random.Random(seed), seen))
        schedulers = {"threads": None}
        if cluster_share:
            loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            cluster = LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **loopback)
            schedulers["cluster"] = stack.enter_context(cluster)
        for number in range(kills):
            rng = random.Random(f"{seed} {number}")
            name = list(JOBS)[number % len(JOBS)]
            place = "MinIO" if rng.random() < store_share else "disk"
            scheduler = "cluster" if rng.random() < cluster_share else "threads"
            fault = rng.choice([*SIGNALS, "worker"] if scheduler == "cluster" else SIGNALS)
            (url, files), job = places[place], JOBS[name]
            setting = Setting(url=url, files=files, cluster=schedulers[scheduler])
            kind = (name, place, scheduler)
            if kind not in uninterrupted:
                uninterrupted[kind] = run_undisturbed(job, setting)
            try:
                struck, resumed = kill_once(job, setting, fault, uninterrupted[kind], rng)
            except AssertionError as failure:
                print(f"kill {number}, {fault} of {kind}: {failure!s:.600}", flush=True)
                seen["failed"] += 1
                continue
            seen.update([*kind, fault])
            seen.update({"struck mid-run": struck, "resumed from a checkpoint": resumed})
    return seen


def run_undisturbed(job, setting):
    """Return the job's result, and the shorter of two runs in seconds."""
    seconds = []
    for _ in range(2):
        setting.reset(job)
        began = time.monotonic()
        setting.complete(job, job.command)
        seconds.append(time.monotonic() - began)
    return job.read(setting.files, job.output), min(seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--store-share", type=float, default=STORE_SHARE)
    parser.add_argument("--cluster-share", type=float, default=CLUSTER_SHARE)
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])  # for the processes that it starts
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        seen = run(**vars(parser.parse_args()))
    print(dict(sorted(seen.items())))
    raise SystemExit(bool(seen["failed"]))
