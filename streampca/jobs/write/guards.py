"""Refusing a target that is bound up with the input, though it is none of the input's paths."""

import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.errors import OutputError
from streampca.formats.listing import Listing
from streampca.fs.entries import before_wildcards, folders_above
from streampca.fs.failures import explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.stores.globs import matcher
from streampca.sinks.registry import sink_for
from streampca.sinks.tables import TableSink

# A file of other floats does not hold so many of an array's values by chance.
_SAMPLED_VALUES = 16


def refuse_matching_globs(target: Location, data: Any, *, incremental: bool) -> None:
    """Refuse a target that a glob of the input would list, or would list files of."""
    if not (isinstance(data, Listing) and data.globs):
        return
    names, sink = {""}, sink_for(target)
    if issubclass(sink, TableSink):  # which may be a folder that mirrors those of the input
        folders = {file.folder for file in data.files if file.folder or incremental}
        names |= {f"/{folder}/part-000000{sink.suffix}".replace("//", "/") for folder in folders}
    for glob in data.globs:
        if glob.protocol == target.protocol and _matches_any(glob, target, names):
            raise OutputError(
                f"{target}: matches the input {glob}, so the next run would read it as data. "
                "Write somewhere else, or narrow the glob."
            )


def _matches_any(glob: Location, target: Location, names: set[str]) -> bool:
    """Tell whether a glob matches the target with any of these endings, or a folder above that."""
    top = before_wildcards(glob.path)
    is_match = matcher(glob.path.removeprefix(top))
    places = {target.path}
    if target.local:  # either may be spelled through a link
        places |= {target.real.path, (target.parent.real / target.name).path}
    tops = {top, f"{os.path.realpath(top).rstrip('/')}/"} if glob.local else {top}
    inside = {place.removeprefix(top) for place in places for top in tops if place.startswith(top)}
    paths = (start + name for start in inside for name in names)
    return any(is_match(each) for path in paths for each in (path, *folders_above(path)))


def refuse_copied_input(target: Location, copies: Sequence[Array]) -> None:
    """Refuse to replace a .npy file that holds the values of one of these arrays."""
    if not (target.local and target.name.lower().endswith(".npy")):
        return
    with explain_write_errors(target):
        if any(_holds_values_of(target.path, copy) for copy in copies):
            raise OutputError(
                f"{target}: overlaps the input, whose values Dask has copied from it. Write "
                "somewhere else."
            )


def _holds_values_of(path: str, copy: Array) -> bool:
    """Tell whether a file may be the array, or one that it was cut from. Few need to be read."""
    if not 0 < copy.nbytes <= os.path.getsize(path):
        return False
    with suppress(ValueError, EOFError):  # a bare memory map has no header
        stored = np.load(path, mmap_mode="r")
        is_narrower = stored.ndim == copy.ndim == 2 and min(stored.shape) < min(copy.shape)
        if stored.dtype != copy.dtype or is_narrower:
            return False
    sample = copy.flat[np.linspace(0, copy.size - 1, _SAMPLED_VALUES).astype(np.intp)]
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(value.tobytes()) >= 0 for value in sample[:, None])
