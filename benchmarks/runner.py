"""Running a contender in a fresh process, and judging its answer."""

import json
import subprocess
import sys

import numpy as np

from benchmarks import data


def common_arguments(parser):
    parser.add_argument("--peers", metavar="PYTHON", help="of an environment with peers.txt")
    parser.add_argument("--data", default="benchmarks/data", help="about 25 GB are written here")
    return parser.parse_args()


def run(python, contender, references, folder):
    """The figures for each workload that it finished. `references` has their true variances."""
    for workload in references:
        data.make(workload.tiny(), folder)
    words = [python, "-m", "benchmarks.one_run", contender, folder, *(w.name for w in references)]
    done = subprocess.run(words, capture_output=True, text=True)
    lines = [line for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode:
        failed = list(references)[min(len(lines), len(references) - 1)].name
        print(f"{failed}, {contender}: {done.stderr.splitlines()[-1:]}", file=sys.stderr)
    runs = dict(zip(references, map(json.loads, lines), strict=False))
    for workload, figures in runs.items():
        found = figures.pop("variances")
        figures["error"] = found and float(np.abs(found / references[workload] - 1).max())
    return runs


def lead(runs, names):
    seconds = [runs[name]["seconds"] for name in names if name in runs]
    return min(seconds) / runs["threads"]["seconds"] if seconds else None
