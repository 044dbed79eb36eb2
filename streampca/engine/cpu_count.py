"""The cores that this process may use. Dask counts alike, but its import takes 0.1 s."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

_CONTROL_GROUPS, _OWN_GROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@cache
def cores_present() -> int:
    """Return the machine's cores, or those of the container or the batch job that we run in."""
    if hasattr(os, "sched_getaffinity"):
        return math.ceil(min(len(os.sched_getaffinity(0)), _quota()))
    return os.cpu_count() or 1


def _quota() -> float:
    """Return how many cores' time Linux allows our control group, of version 2 or 1."""
    with suppress(OSError, ValueError):  # with no limit, the quota is the word "max"
        group = _OWN_GROUP.read_text().strip().rpartition(":")[2].lstrip("/")
        quota, period = map(int, (_CONTROL_GROUPS / group / "cpu.max").read_text().split())
        return quota / period
    for controller in ("cpu,cpuacct", "cpuacct,cpu"):
        with suppress(OSError, ValueError):  # and here it is -1
            quota = int((_CONTROL_GROUPS / controller / "cpu.cfs_quota_us").read_text())
            period = int((_CONTROL_GROUPS / controller / "cpu.cfs_period_us").read_text())
            return quota / period if quota > 0 else math.inf
    return math.inf
