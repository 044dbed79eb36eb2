"""What the steps of a Dask array read and do to its values, as far as its graph tells."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from streampca.fs.locations import Location

# Steps that read, select, rearrange or cast values, so that a marker comes out as it went in.
_MOVES = re.compile(
    r"(original|array|from-zarr|open_dataset|xarray|getitem|slice|take|shuffle|rechunk|astype|copy"
    r"|transpose|reshape|squeeze|concatenate|stack|broadcast_to)\b"
)
# Steps by which a program deals with markers itself.
_MASKS = re.compile(r"(where|masked_\w+|setitem|select)\b")
# A longer list among the arguments of a task is data.
_MOST_ARGUMENTS = 10_000


def only_moves(array: Any) -> bool:
    """Tell whether every value of the array is one that was read."""
    return all(map(_MOVES.match, _step_names(array)))


def masks_values(array: Any) -> bool:
    """Tell whether some step replaces chosen values."""
    return any(map(_MASKS.match, _step_names(array)))


def files_named(graph: Mapping[Any, Any]) -> list[Location]:
    """Return the local files that tasks are given, as those of `read_parquet` and `read_csv` are.

    The tasks of one step are alike, so the rest are skipped if the first names no file.
    """
    paths: set[str] = set()
    reads_files: dict[Any, bool] = {}
    for key, task in graph.items():
        step = (key[0], len(key)) if isinstance(key, tuple) else key
        if reads_files.get(step, True):
            found = {path for path in _paths_in(task) if os.path.isfile(path)}
            reads_files.setdefault(step, bool(found))
            paths |= found
    return list(map(Location.of, sorted(paths)))


def _paths_in(task: Any) -> Iterator[str]:
    """Upstream: yield what may be a path among the arguments of a task and of those within it."""
    from dask.task_spec import DataNode, Task

    unvisited = [task]
    while unvisited:
        node = unvisited.pop()
        if isinstance(node, str | os.PathLike):
            yield os.fspath(node)
        elif isinstance(node, list | tuple) and len(node) <= _MOST_ARGUMENTS:
            unvisited += node
        elif isinstance(node, dict):
            unvisited.append(list(node.values()))
        elif isinstance(node, Task):
            unvisited += node.args
        elif isinstance(node, DataNode):
            unvisited.append(node.value)
        elif type(node).__name__ == "OpenFile":
            unvisited.append(node.path)
        elif type(node).__name__ == "FragmentWrapper":
            unvisited.append(node.fragment.path)


def _step_names(array: Any) -> list[str]:
    """Upstream: Dask names the layers of a graph after the functions that made them."""
    return list(map(str, getattr(array.dask, "layers", ["unknown"])))
