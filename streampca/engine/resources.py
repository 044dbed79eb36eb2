"""What a run may use, and what it can have by default."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from pathlib import Path

import psutil

from streampca.errors import InputError, MemoryLimitError

DEFAULT_SHARE = 0.5
_CGROUP_LIMITS = (("", "memory.max"), ("memory", "memory.limit_in_bytes"))


@dataclass(frozen=True)
class Resources:
    memory_limit: int | str | None = None
    n_jobs: int | None = None
    checkpoint: str | os.PathLike[str] | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise InputError(f"n_jobs (--jobs) must be a number of threads, not {self.n_jobs!r}.")
        if self.memory_limit is not None:
            object.__setattr__(self, "memory_limit", _parse_bytes(self.memory_limit))

    @property
    def memory(self) -> int:
        return int(self.memory_limit or DEFAULT_SHARE * _memory_present())

    def threads(self, remote: bool) -> int:
        if self.n_jobs is not None and self.n_jobs > 0:
            return int(self.n_jobs)
        from dask.system import CPU_COUNT

        if self.n_jobs is None:  # a thread that waits for a store leaves its core free
            return int(CPU_COUNT * (3 if remote else 1))
        return max(int(CPU_COUNT + 1 + self.n_jobs), 1)  # -1 is all, as in scikit-learn


def require(needed: float, limit: int, what: str, remedy: str = "") -> None:
    if needed > limit:
        raise MemoryLimitError(
            f"{what} needs {format_bytes(max(needed, 1.01 * limit))} of memory, but the limit is "
            f"{format_bytes(limit)}. Raise memory_limit (--memory-limit){remedy}."
        )


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:.3g} {unit}" if count < 999.5 else f"{count:,.0f} {unit}"


def _parse_bytes(value: object) -> int:
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and any(letter.isdigit() for letter in value):
            from dask.utils import parse_bytes

            value = parse_bytes(value)
        if isinstance(value, Real) and float(value) >= 1:
            return int(float(value))
    raise InputError(f'memory_limit (--memory-limit) must be a size like "512MB", not {value!r}.')


@cache
def _memory_present() -> int:
    """The machine's memory, or the least limit of the control groups that we run in."""
    limits = [psutil.virtual_memory().total]
    groups = ["/"]
    with suppress(OSError):
        groups += [line.split(":", 2)[2] for line in Path("/proc/self/cgroup").read_text().split()]
    for folder in {place for group in groups for place in (Path(group), *Path(group).parents)}:
        for controller, name in _CGROUP_LIMITS:
            with suppress(OSError, ValueError):
                limits.append(int(Path(f"/sys/fs/cgroup/{controller}{folder}/{name}").read_text()))
    return int(min(limits))
