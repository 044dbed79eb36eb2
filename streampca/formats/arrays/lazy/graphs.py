"""What the steps of a Dask array read and do to its values, as far as its graph tells."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from numbers import Number
from pathlib import PurePath
from typing import IO, Any

import cloudpickle
import numpy as np

from streampca.fs.locations import Location
from streampca.upstream import dask_step_names, objects_in_graph

# Steps that read, select, rearrange or cast values, so that a marker comes out as it went in.
_MOVES = re.compile(
    r"(original|array|from-zarr|open_dataset|xarray|getitem|slice|take|shuffle|rechunk|astype|copy"
    r"|transpose|reshape|squeeze|concatenate|stack|broadcast_to)\b"
)
# Steps by which a program deals with markers itself.
_MASKS = re.compile(r"(where|masked_\w+|setitem|select)\b")
# The modules whose objects stand for stored arrays or open files.
_READERS = re.compile(r"h5py\..*|netCDF4\..*|xarray\.core\.indexing|zarr\.core\.array")
# A longer collection, such as a table of names in a closure, is judged by so many of its items.
_ITEMS_LOOKED_AT = 100
_COLLECTIONS = (list, tuple, set, frozenset, dict)
# Enough for a dict of lists, and it ends the search of a collection that holds itself.
_LEVELS_LOOKED_AT = 3


def only_moves(array: Any) -> bool:
    """Tell whether every value of the array is one that was read."""
    return all(map(_MOVES.match, dask_step_names(array)))


def masks_values(array: Any) -> bool:
    """Tell whether some step replaces chosen values."""
    return any(map(_MASKS.match, dask_step_names(array)))


def held_by(graph: Mapping[Any, Any]) -> tuple[list[Any], list[Location]]:
    """Return the arrays and open files that a graph holds, and the local files that it names.

    The tasks of one step are alike, so the rest are skipped if the first reads nothing stored.
    """
    reads: dict[Any, bool] = {}
    with open(os.devnull, "wb") as nowhere:
        collector = _Collector(nowhere)
        for key, task in zip(graph, objects_in_graph(graph), strict=True):
            step = (key[0], len(key)) if isinstance(key, tuple) else key
            if collector.persistent_id(task) is None and reads.get(step, True):
                before = collector.stored
                with suppress(Exception):  # on threads, a task need not be fit to be sent
                    collector.dump(task)
                reads.setdefault(step, collector.stored > before)
    return list(collector.held.values()), list(map(Location.of, sorted(collector.paths)))


class _Collector(cloudpickle.Pickler):  # type: ignore[misc]
    """Meets all that a worker would be sent, such as arguments and closures, and copies no data."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, buffer_callback=lambda buffer: None)
        self.held: dict[int, Any] = {}
        self.paths: set[str] = set()
        self.stored = 0  # how often it has met something that is not just in memory

    def persistent_id(self, met: Any) -> bool | None:
        """Note an object. Return None to have pickle look inside it."""
        module = str(type(met).__module__)
        if isinstance(met, np.ndarray):
            whole = _viewed_by(met)
            self.held[id(whole)] = whole
            self.stored += isinstance(whole, np.memmap)
        elif _READERS.fullmatch(module):
            self.held[id(met)] = met
            self.stored += 1
        elif isinstance(met, str | PurePath):
            if os.path.isfile(met) and not str(met).endswith(".py"):  # a function names its source
                self.paths.add(str(met))
                self.stored += 1
            return None
        elif module != "_thread" and not _is_long_and_plain(met):  # a lock would end the search
            return None
        return True


def _is_long_and_plain(met: Any) -> bool:
    """Say whether this is a long collection that starts with no arrays, readers or files."""
    if not isinstance(met, _COLLECTIONS) or len(met) <= _ITEMS_LOOKED_AT:
        return False
    return _is_plain(met)


def _is_plain(met: Any, depth: int = _LEVELS_LOOKED_AT) -> bool:
    """Say whether this is a number, text that names no file, or starts with only such items."""
    if isinstance(met, str):
        return not os.path.isfile(met)
    if isinstance(met, _COLLECTIONS) and depth:
        items = islice(met.items() if isinstance(met, dict) else met, _ITEMS_LOOKED_AT)
        return all(_is_plain(item, depth - 1) for item in items)
    return isinstance(met, Number | bytes | None)


def _viewed_by(array: Any) -> Any:
    """Return the outermost array that this one is a view of, or itself."""
    whole = array
    while (array := getattr(array, "base", None)) is not None:
        whole = array if isinstance(array, np.ndarray) else whole
    return whole
