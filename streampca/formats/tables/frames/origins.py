"""The files behind lazy frames, so that they are not written over and their changes are seen."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from streampca.data.provenance import Provenance
from streampca.fs import hive
from streampca.fs.failures import without_credentials
from streampca.fs.locations import Location
from streampca.fs.pool import at_once
from streampca.fs.stamps import Dependency

_SCANNED_PATH = re.compile(r"SCAN \[(.+?)(?:, |\]$)", re.MULTILINE)


def watching(files: Iterable[Location], unwatched: Sequence[Location] = ()) -> Provenance:
    """Describe a frame that reads these files, and may depend on more."""
    distinct = list({(file.protocol, file.path): file for file in files}.values())
    if all(file.local for file in distinct):
        stamped = list(map(Dependency.on, distinct))
    else:
        stamped = at_once(Dependency.on, distinct)
    return Provenance(complete=False, files=tuple(stamped), unwatched=tuple(unwatched))


def key_names(paths: Iterable[str]) -> set[str]:
    """Return the names of the hive partition keys in these paths."""
    return {name for path in paths for name in hive.file_keys(path)}


def varying_keys(paths: Sequence[str]) -> set[str]:
    """Return the keys in which these paths differ. The others may lie above the table."""
    found = list(map(hive.file_keys, paths))
    return {name for name in key_names(paths) if len({keys.get(name) for keys in found}) > 1}


def protected(urls: Iterable[str]) -> list[Location]:
    """Return the places that an output must keep clear of. No request is made.

    A store whose library is not installed cannot be written to either, and is left out.
    """
    locations = []
    for url in urls:
        with suppress(ImportError, ValueError):
            locations.append(Location.of(url))
    return locations


def located(filesystem: Any, paths: Iterable[str]) -> list[Location]:
    """Return paths on a file system of Arrow or fsspec as locations, with its credentials."""
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow import fs as arrow_fs

    if isinstance(filesystem, arrow_fs.SubTreeFileSystem):
        return located(filesystem.base_fs, (filesystem.base_path + path for path in paths))
    if isinstance(getattr(filesystem, "handler", None), arrow_fs.FSSpecHandler):
        return located(filesystem.handler.fs, paths)
    if isinstance(filesystem, arrow_fs.FileSystem):
        if filesystem.type_name == "local":
            return list(map(Location.of, paths))
        filesystem = ArrowFSWrapper(filesystem, skip_instance_cache=True)
    if "file" in filesystem.protocol or filesystem.protocol == "local":
        return list(map(Location.of, paths))
    return [
        Location(filesystem, path, without_credentials(filesystem.unstrip_protocol(path)))
        for path in paths
    ]


def delta_root(filesystem: Any) -> str | None:
    """Upstream: return the URL of the Delta table that a file system reads, if it is one.

    Its paths are relative to that, which deltalake tells only to pickle.
    """
    inner = getattr(getattr(filesystem, "handler", None), "_handler", None)
    arguments = getattr(inner, "__getnewargs__", None)
    return str(arguments()[0]) if arguments else None


def dask_files(frame: Any) -> Iterator[Location]:
    """Upstream: yield the files that a Dask frame reads, from the operands of its expression."""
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
            yield from located(node.fs, [node.path])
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
                yield from located(found["ds"].filesystem, found["ds"].files)
            else:  # with filesystem="arrow"
                yield from located(node.fs, [file.path for file in found["all_files"]])
        elif hasattr(type(node), "operand"):
            unvisited += node.operands


def polars_tables(frame: Any) -> list[str]:
    """Upstream: return a file of each Delta or Iceberg table that a LazyFrame scans.

    The printed plan names one once it is optimised.
    """
    if not _scans_table(frame):
        return []
    named = set(_SCANNED_PATH.findall(frame.explain(optimized=False)))
    return [path for path in _SCANNED_PATH.findall(frame.explain()) if path not in named]


def _scans_table(frame: Any) -> bool:
    return "PythonDataset SCAN" in frame.explain(optimized=False)


def polars_paths(frame: Any) -> Iterator[str]:
    """Upstream: yield the paths and URLs that a LazyFrame scans, from the nodes of its plan.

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
