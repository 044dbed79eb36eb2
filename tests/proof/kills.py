"""Kill the client or a worker at random moments, and check what is left and what a rerun gives.

The full form is `python -m tests.kills --kills 50`.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import zarr

from tests.reference import correlated, save_zarr
from tests.servers import COMMAND, wait_until

JOBS = {
    "model.npz": (["fit", "x.zarr", "-k", "8"], lambda path: np.load(path)["components"]),
    "s.zarr": (["transform", "m.npz", "x.zarr"], lambda path: zarr.open_array(path, mode="r")[:]),
    "s.parquet": (["transform", "m.npz", "x.zarr"], lambda path: pd.read_parquet(path).to_numpy()),
}
FAULTS = ["SIGKILL", "SIGTERM", "SIGINT", "worker", "SIGKILL of a cluster"]


def start(output, *flags):
    words = [
        *COMMAND,
        *JOBS[output][0],
        "-o",
        output,
        "--checkpoint",
        "ckpt",
        "--overwrite",
        *flags,
    ]
    return subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def finish(process):
    notes = process.communicate(timeout=300)[1]
    assert process.returncode == 0, notes
    return notes


def remove(output):
    shutil.rmtree(output) if os.path.isdir(output) else os.remove(output)


def under_way(process):
    """Most of a short run is imports, so the clock starts at the first checkpoint."""
    wait_until(lambda: process.poll() is not None or any(Path("ckpt").glob("streampca-*")))
    return time.monotonic()


def strike(process, fault, rng):
    children = []
    with suppress(psutil.NoSuchProcess, IndexError):
        children = psutil.Process(process.pid).children(recursive=True)
        if fault == "worker":
            rng.choice([child for child in children if "spawn_main" in str(child.cmdline())]).kill()
        else:
            process.send_signal(getattr(signal, fault.split()[0]))
    if fault == "worker":
        finish(process)
    else:
        process.communicate(timeout=300)
    wait_until(lambda: all(not c.is_running() or c.status() == "zombie" for c in children))


def run(kills, rows, seed=0):
    """In the working directory. Returns how often each thing happened."""
    save_zarr(
        "x.zarr", np.tile(correlated(20_000, 64, decay=0.95), (rows // 20_000, 1)), (4096, 64)
    )
    expected, seconds, rng, seen = {}, {}, random.Random(seed), Counter()
    for output, (_, read) in JOBS.items():
        began = under_way(process := start(output))
        wait_until(lambda output=output: os.path.exists(output))
        seconds[output] = time.monotonic() - began
        finish(process)
        expected[output] = read(output)
        os.rename(output, "m.npz") if output == "model.npz" else remove(output)
    for number in range(kills):
        output, fault = list(JOBS)[number % len(JOBS)], FAULTS[number % len(FAULTS)]
        read = JOBS[output][1]
        flags = ["--workers", "2"] if fault in ("worker", "SIGKILL of a cluster") else []
        process = start(output, *flags)
        # The first run is struck as soon as it has a checkpoint, so that one is sure to resume.
        if not number or rng.random() < 0.85:
            under_way(process)
        time.sleep(rng.uniform(0, seconds[output]) if number else 0)
        strike(process, fault, rng)
        seen[fault] += 1
        if os.path.exists(output):
            np.testing.assert_array_equal(read(output), expected[output])
        else:
            seen["stopped before its output"] += 1
        if fault != "worker":
            seen["resumed"] += "resuming" in finish(start(output, "--jobs", str(rng.randint(1, 3))))
        np.testing.assert_array_equal(read(output), expected[output])
        remove(output)
        assert not list(Path("ckpt").glob("*"))
        assert not list(Path().glob(".*.partial"))
    assert seen["resumed"], "no rerun went on from a checkpoint"
    return seen


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print("Every rerun gave the uninterrupted result:", dict(run(**vars(parser.parse_args()))))
