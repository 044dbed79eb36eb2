"""What a fit asks of the client and the scheduler at 1 TB and 100 TB, on 16 worker processes.

The arrays exist only as metadata. Tasks skip the reading and return a summary of the real size,
so the graph, the scheduling and the transfers are those of a real fit.
"""

import logging
import pickle
import tempfile
import time
from dataclasses import replace
from itertools import islice

import numpy as np
import psutil
import zarr
from distributed import Client

from streampca.core.model.options import Options
from streampca.core.stats.scatter import Scatter
from streampca.data.options import Input, ReadOptions
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.engine.schedulers.graph import WaveGraph
from streampca.engine.stretches import Allowance, Work
from streampca.formats.opening import open_source
from streampca.solvers.covariance import largest_step

WIDTH, WORKERS = 256, 16


def pretend(parts):
    zeros, rows = np.zeros(WIDTH), sum(part.rows for part in parts)
    return Scatter.of_complete(rows, rows, (zeros, zeros), np.eye(WIDTH), zeros)


def moved(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def measure(client, terabytes, folder):
    rows, path = terabytes * 10**12 // (4 * WIDTH), f"{folder}/{terabytes}.zarr"
    zarr.create_array(path, shape=(rows, WIDTH), chunks=(16384, WIDTH), dtype="float32")
    started = time.thread_time()
    source = open_source(Input(path, ReadOptions(absent="fill")))
    run, step = (
        Run(source, Resources(memory_limit="256MB")),
        largest_step(source, Options(n_components=16)),
    )
    tasks = run.estimate(step)["tasks"]
    planning = time.thread_time() - started
    some = list(islice(run.plan(step).tasks(), 256))
    work = Work(
        label=step.label,
        fold=step.fold,
        shared_bytes=0,
        tasks=some,
        first=0,
        stretch_length=1,
        at_once=1,
        allowance=Allowance(),
    )
    wave = WaveGraph(work, {}, joined=True)
    graph = len(pickle.dumps(wave.graph)) / len(some) * tasks
    before = client.run_on_scheduler(time.thread_time), moved(client)
    assert run.reduce(replace(step, fold=pretend)).rows == rows
    scheduler = client.run_on_scheduler(time.thread_time) - before[0]
    sent, resident = moved(client) - before[1], psutil.Process().memory_info().rss
    sizes = [f"{size / 1e6:,.1f} MB" for size in (graph, sent, resident)]
    cells = [f"{terabytes} TB", f"{tasks:,}", f"{planning:.2f} s", f"{scheduler:.1f} s", *sizes]
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        Client(
            n_workers=WORKERS, threads_per_worker=1, silence_logs=logging.CRITICAL, **loopback
        ) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        print("| Array | Tasks | Planning CPU | Scheduler CPU | Graph | Moved | Client memory |")
        print("|---" * 7 + "|")
        for terabytes in (1, 100):
            measure(client, terabytes, folder)
