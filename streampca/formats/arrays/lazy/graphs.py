"""What the steps of a Dask array read and do to its values, as far as its graph tells."""

import os
import re
from collections.abc import Mapping
from typing import Any

from streampca.fs.locations import Location
from streampca.upstream import dask_step_names, paths_in_task

# Steps that read, select, rearrange or cast values, so that a marker comes out as it went in.
_MOVES = re.compile(
    r"(original|array|from-zarr|open_dataset|xarray|getitem|slice|take|shuffle|rechunk|astype|copy"
    r"|transpose|reshape|squeeze|concatenate|stack|broadcast_to)\b"
)
# Steps by which a program deals with markers itself.
_MASKS = re.compile(r"(where|masked_\w+|setitem|select)\b")


def only_moves(array: Any) -> bool:
    """Tell whether every value of the array is one that was read."""
    return all(map(_MOVES.match, dask_step_names(array)))


def masks_values(array: Any) -> bool:
    """Tell whether some step replaces chosen values."""
    return any(map(_MASKS.match, dask_step_names(array)))


def files_named(graph: Mapping[Any, Any]) -> list[Location]:
    """Return the local files that tasks are given, as those of `read_parquet` and `read_csv` are.

    The tasks of one step are alike, so the rest are skipped if the first names no file.
    """
    paths: set[str] = set()
    reads_files: dict[Any, bool] = {}
    for key, task in graph.items():
        step = (key[0], len(key)) if isinstance(key, tuple) else key
        if reads_files.get(step, True):
            found = {path for path in paths_in_task(task) if os.path.isfile(path)}
            reads_files.setdefault(step, bool(found))
            paths |= found
    return list(map(Location.of, sorted(paths)))
