"""All that touches another library's internals. tests/test_upstream.py fails if one moves."""

import importlib.util
import os
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

# The first file of a scan, as Polars prints it in a plan.
_SCANNED_PATH = re.compile(r"SCAN \[(.+?)(?:, |\]$)", re.MULTILINE)


def set_blas_threads(library: Any, count: int) -> None:
    """Set the threads of one of threadpoolctl's libraries, from whichever thread calls."""
    # From 3.8, threadpoolctl silently ignores all but the first thread to set OpenBLAS.
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(count)
    release(force=True)


def without_set_output(method: Any) -> Callable[..., Any]:
    """Return a transformer's method as it was before scikit-learn wrapped it for `set_output`."""
    unwrapped: Callable[..., Any] = method.__wrapped__
    return unwrapped


def objects_in_graph(graph: Mapping[Any, Any]) -> Iterator[Any]:
    """Yield the objects that a Dask graph holds as data, such as the array behind `from_zarr`."""
    for node in graph.values():
        yield getattr(node, "value", node)


def is_unreachable_scheduler(error: Exception) -> bool:
    """Tell whether distributed gave up connecting, which it reports as a plain OSError."""
    return isinstance(error, OSError) and "trying to connect" in str(error)


@cache
def memory_present() -> int:
    """Return the machine's memory, or the limit of the container that we run in.

    This runs the file of `distributed.system` alone, because importing its package
    takes longer than a small fit, and configures logging.
    """
    package = importlib.util.find_spec("distributed")
    if package and package.origin and "distributed" not in sys.modules:
        with suppress(OSError, KeyError):
            system = runpy.run_path(str(Path(package.origin).with_name("system.py")))
            return int(system["MEMORY_LIMIT"])
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT)


def dask_step_names(array: Any) -> list[str]:
    """Return the names of an array's layers, which Dask takes from the functions that made them."""
    return list(map(str, getattr(array.dask, "layers", ["unknown"])))


def array_behind_dask(array: Any) -> Any:
    """Return the argument of `from_zarr` or `from_array`, if nothing was done since."""
    layers, key = getattr(array.dask, "layers", {}), f"original-{array.name}"
    if len(layers) != 2 or key not in layers:
        return None
    return next(objects_in_graph(layers[key]))


def files_of_dask_frame(frame: Any) -> Iterator[tuple[Any, list[str]]]:
    """Yield the file systems and paths that a Dask frame reads, from its expression."""
    from dask.delayed import Delayed
    from dask.task_spec import DataNode, Task
    from fsspec.core import OpenFile

    unvisited, visited = [frame.expr], {}
    while unvisited:
        node = unvisited.pop()
        if id(node) in visited:
            continue
        visited[id(node)] = node  # held, so that its id is not used again
        if isinstance(node, OpenFile):  # of read_csv, read_json and their kin
            yield node.fs, [node.path]
        elif isinstance(node, list | tuple):
            unvisited += node
        elif isinstance(node, Task):
            unvisited += node.args
        elif isinstance(node, DataNode):
            unvisited.append(node.value)
        elif isinstance(node, Delayed):
            unvisited += node.dask.values()
        elif hasattr(type(node), "_dataset_info"):  # of read_parquet
            found = node._dataset_info
            if "ds" in found:
                yield found["ds"].filesystem, found["ds"].files
            else:  # with filesystem="arrow"
                yield node.fs, [file.path for file in found["all_files"]]
        elif hasattr(type(node), "operand"):
            unvisited += node.operands


def delta_root(filesystem: Any) -> str | None:
    """Return the URL of the Delta table that a file system reads, if it is one.

    Its paths are relative to that, which deltalake tells only to pickle.
    """
    inner = getattr(getattr(filesystem, "handler", None), "_handler", None)
    arguments = getattr(inner, "__getnewargs__", None)
    return str(arguments()[0]) if arguments else None


def delta_storage_options(table: Any) -> dict[str, str]:
    """Return the options that a `DeltaTable` was opened with, which it has no public name for."""
    return dict(table._storage_options or {})


def polars_tables(frame: Any) -> list[str]:
    """Return a file of each Delta or Iceberg table that a LazyFrame scans.

    The printed plan names one once it is optimised.
    """
    if not _scans_table(frame):
        return []
    named = set(_SCANNED_PATH.findall(frame.explain(optimized=False)))
    return [path for path in _SCANNED_PATH.findall(frame.explain()) if path not in named]


def polars_paths(frame: Any) -> Iterator[str]:
    """Yield the paths and URLs that a LazyFrame scans, from the nodes of its plan.

    Visiting a plan with a Delta or Iceberg table never returns, as it keeps the GIL from the
    thread that lists the table. Such a plan gives only the first path of each other scan.
    """
    if _scans_table(frame):
        printed = _SCANNED_PATH.findall(frame.explain(optimized=False))
        yield from (path for path in printed if "/" in path or "." in path)
        return
    plan = frame._ldf.visit()
    unvisited = [plan.get_node()]
    while unvisited:
        plan.set_node(unvisited.pop())
        unvisited += plan.get_inputs()
        with suppress(NotImplementedError):  # Polars does not show every kind of node
            yield from map(str, getattr(plan.view_current_node(), "paths", ()))


def _scans_table(frame: Any) -> bool:
    return "PythonDataset SCAN" in frame.explain(optimized=False)


def lazily_indexed(variable: Any) -> Any:
    """Return what an xarray Variable wraps, without loading it."""
    return variable._data


def is_locking_mismatch(error: OSError) -> bool:
    """Tell whether HDF5 has the file open with other locking, which only its words show."""
    return "locking" in str(error) and "don't match" in str(error)


def read_by_xarray(wrapper: Any) -> Any:
    """Return what lies under xarray's lazy indexing.

    That is an array, or the name of a local file and the path of a variable in it, or None.
    """
    while type(wrapper).__module__.startswith("xarray.") and hasattr(wrapper, "array"):
        wrapper = wrapper.array
    store = getattr(wrapper, "datastore", None)
    if store is None:
        return getattr(wrapper, "_array", wrapper)
    name = getattr(store, "_filename", None) or getattr(store.ds, "filename", None)
    if not (isinstance(name, str) and os.path.isfile(name)):
        return None
    return name, f"{getattr(store, '_group', None) or ''}/{wrapper.variable_name}"
