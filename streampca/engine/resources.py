"""What a run may use, and what it can have by default."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real

from streampca.engine.cpu_count import cores_present
from streampca.errors import InputError, MemoryLimitError
from streampca.upstream import memory_present

# Of the memory that there is. The rest is for libraries, the page cache and the user's own data.
DEFAULT_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class Resources:
    """The options that change how a result is reached, but never the result."""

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
        """The working memory of each process, in bytes."""
        return int(self.memory_limit or DEFAULT_SHARE * memory_present())

    @property
    def threads(self) -> int:
        """The number of threads to compute with."""
        if self.n_jobs is not None and self.n_jobs > 0:
            return int(self.n_jobs)
        if self.n_jobs is None:
            return cores_present()
        return max(cores_present() + 1 + int(self.n_jobs), 1)  # -1 is all, as in scikit-learn


def require(needed: float, limit: int, what: str, remedy: str = "") -> None:
    """Refuse work that needs more memory than the limit, and give both numbers."""
    if needed > limit:
        # Rounded up, so that the figure is enough, and never the same as the limit's.
        shown = max(needed, 1.01 * limit)
        last_digit = 10 ** max(math.floor(math.log10(shown)) - 2, 0)
        shown = math.ceil(shown / last_digit) * last_digit
        raise MemoryLimitError(
            f"{what} needs {format_bytes(shown)} of memory, but the limit is "
            f"{format_bytes(limit)}. Raise memory_limit (--memory-limit){remedy}."
        )


def format_bytes(count: float) -> str:
    """Write a size to three digits, such as "1.25 GB"."""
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
