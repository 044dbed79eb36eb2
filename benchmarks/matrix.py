"""Every operation on every source through every interface, on a small and a large input."""

import argparse
import shutil
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import groupby
from statistics import geometric_mean

from benchmarks import data
from benchmarks.object_store import object_store
from benchmarks.runner import common_arguments, lead, run
from benchmarks.stores import STORES
from benchmarks.workloads import MATRIX, OPERATIONS

OURS, PEERS = ("threads", "cluster", "cli"), ("sklearn", "in_pieces")


def race(workloads, arguments):
    """One process for each contender, which goes through all the operations on one source."""
    store, runs = STORES[workloads[0].store], {workload: {} for workload in workloads}
    references = {workload: data.make(workload, arguments.data) for workload in workloads}
    for name in (*OURS, *(PEERS if arguments.peers else ())):
        serves = {"cluster": store.on_workers, "cli": store.is_path, "in_pieces": store.pieces}
        if serves.get(name, True):
            python = sys.executable if name in OURS else arguments.peers
            for workload, found in run(python, name, references, arguments.data).items():
                assert name not in OURS or (found["error"] or 0) < 1e-6, workload.name
                runs[workload][name] = found
    return runs


def _milliseconds(seconds):
    return f"{1000 * seconds:.0f}" if seconds >= 0.01 else f"{1000 * seconds:.2g}"


def cell(runs):
    times = " / ".join(_milliseconds(runs[name]["seconds"]) for name in OURS if name in runs)
    return times + (f" ({lead(runs, PEERS):.1f}×)" if lead(runs, PEERS) else "")


def show(results):
    print(f"\n| Source | {' | '.join(OPERATIONS)} |\n" + "|---" * (len(OPERATIONS) + 1) + "|")
    for store, workloads in groupby(results, lambda workload: workload.store):
        cells = {workload.operation: cell(results[workload]) for workload in workloads}
        print(f"| {store} | {' | '.join(cells.get(name, '') for name in OPERATIONS)} |")
    if leads := list(filter(None, (lead(runs, PEERS) for runs in results.values()))):
        print(f"\nGeometric mean of the lead over the fastest peer: {geometric_mean(leads):.2f}×")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.matrix", description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of {', '.join(STORES)}")
    arguments, results = common_arguments(parser), {}
    with ExitStack() as stack:
        for store, workloads in groupby(MATRIX, lambda workload: workload.store):
            if store not in (arguments.only or STORES) or not find_spec(STORES[store].needs):
                continue
            if store == "s3" and not shutil.which("minio"):
                continue
            if store == "s3":
                stack.enter_context(object_store(slow_link=False))
            results |= race(list(workloads), arguments)
    large = {workload: runs for workload, runs in results.items() if workload.rows > 1000}
    show(large)
    streamed = {workload.name: lead(runs, ["in_pieces"]) for workload, runs in large.items()}
    lost = [f"{name} {ratio:.2f}×" for name, ratio in streamed.items() if ratio and ratio < 1]
    print(f"Slower than the peer that reads in pieces: {', '.join(lost) or 'none'}")
    show({workload: runs for workload, runs in results.items() if workload not in large})


if __name__ == "__main__":
    main()
