"""The cores are counted as Dask counts them, without importing it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from dask.system import CPU_COUNT

from streampca.engine import cpu_count


def test_a_fit_on_threads_counts_the_cores_without_dask():
    code = (
        "import sys; from streampca.engine.resources import Resources; "
        "print(Resources().threads, 'dask' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [str(CPU_COUNT), "False"]


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"job/cpu.max": "250000 100000"}, 3),
        ({"job/cpu.max": "max 100000"}, 8),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_quota_of_a_container_limits_the_cores(files, cores, monkeypatch):
    for name, text in (files | {"own": "0::/job"}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(cpu_count, "_CONTROL_GROUPS", Path.cwd())
    monkeypatch.setattr(cpu_count, "_OWN_GROUP", Path("own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    assert cpu_count.cores_present.__wrapped__() == cores
