"""The pieces of an input that can arrive, change and vanish on their own."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

from streampca.data.source import Band
from streampca.errors import InputError
from streampca.formats.listing import HIVE_NULL, File, Listing
from streampca.fs.digests import digest
from streampca.fs.locations import natural_order

_CALENDAR = ("year", "month", "date", "dt", "day", "hour", "minute")


@dataclass(frozen=True)
class Partition:
    name: str  # relative to the input, so that it can be mounted elsewhere
    stamp: str
    files: Sequence[File]
    band: Band | None = None
    waiting: bool = False  # still being written


def partitions_of(listing: Listing, bands: Sequence[Band] | None) -> list[Partition]:
    """Hive leaf folders, else files. `bands` are those of a lone Zarr array."""
    if bands is not None:
        return [Partition(f"rows from {b.span.start}", b.stamp, listing.files, b) for b in bands]
    groups: dict[str, dict[str, File]] = defaultdict(dict)
    for file in listing.files:
        relative = file.location.path.removeprefix(listing.base)
        leaf = re.match(r".*/[^/=]+=[^/]*(?=/)", relative)
        groups[listing.base + leaf[0] if leaf else file.location.path][file.location.path] = file
    folders = {
        path: posixpath.dirname(path) if path in files else path for path, files in groups.items()
    }
    unfinished = _unfinished(set(folders.values()), listing)
    found = [
        Partition(
            _name(path, listing),
            digest([(name[len(path) :], file.stamp) for name, file in files.items()]),
            list(files.values()),
            waiting=folders[path] in unfinished,
        )
        for path, files in groups.items()
    ]
    emptied = (path for path in listing.busy - groups.keys() if "=" in posixpath.basename(path))
    return found + [Partition(_name(path, listing), "", (), waiting=True) for path in emptied]


def only(listing: Listing, partitions: Sequence[Partition]) -> Listing:
    """Bands share their one file."""
    files = {file.location.path: file for partition in partitions for file in partition.files}
    return replace(listing, files=list(files.values()))


def _name(path: str, listing: Listing) -> str:
    return path.removeprefix(listing.base).lstrip("/")


def _unfinished(folders: set[str], listing: Listing) -> set[str]:
    """Folders with no _SUCCESS, where their siblings, or the folders before them, have one."""
    markers = listing.finished - {listing.base}  # one at the top stays from an earlier night

    def is_marked(folder: str) -> bool:
        return folder in markers or (
            len(folder) > 1 and "/" in folder and is_marked(posixpath.dirname(folder))
        )

    if not markers or not (marked := set(filter(is_marked, folders))):
        return set()
    parents, last = set(map(posixpath.dirname, marked)), max(map(natural_order, marked))
    return {
        folder
        for folder in folders - marked
        if posixpath.dirname(folder) in parents or natural_order(folder) > last
    }


def in_window(names: Sequence[str], window: int | None, key: str | None) -> list[str]:
    """In natural order: the last `window` partitions, or those with the last values of `key`."""
    ordered = sorted(names, key=natural_order)
    if window is None:
        if key is not None:
            raise InputError("window_by (--window-by) needs window (--window) too.")
        return ordered
    if not isinstance(window, int) or window < 1:
        raise InputError(f"window (--window) must be a count of 1 or more, not {window!r}.")
    keys = {name: _keys(name) for name in ordered}
    known = list(dict.fromkeys(found for each in keys.values() for found in each))
    if key is None and len(known) > 1:
        raise InputError(
            f"The partitions have several keys ({', '.join(known)}), so window_by (--window-by) "
            "must say which one the window runs along."
        )
    if key is None and not known:
        return ordered[-window:]
    key = key or known[0]
    if lacking := [name for name in ordered if key not in keys[name]]:
        there = f"The keys are: {', '.join(known)}." if known else "There are no hive keys."
        raise InputError(f'The partition {lacking[0]} has no key "{key}" (--window-by). {there}')
    # Day 1 of February comes after day 31 of January.
    calendar = _CALENDAR[: _CALENDAR.index(key)] if key in _CALENDAR else ()
    moments = {
        name: "/".join(own.get(k, "") for k in (*calendar, key)) for name, own in keys.items()
    }
    last = set(sorted(set(moments.values()), key=natural_order)[-window:])
    return [name for name in ordered if moments[name] in last]


def _keys(name: str) -> Mapping[str, str]:
    return {
        key: unquote(value).replace(HIVE_NULL, "")
        for key, value in re.findall(r"([^/=]+)=([^/]*)", name)
    }
