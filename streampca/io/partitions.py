"""The pieces of an input that can arrive, change and vanish on their own."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from streampca.errors import InputError
from streampca.io.listing import File, Listing
from streampca.io.locations import digest, natural_order
from streampca.io.source import Band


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
    siblings = defaultdict(list)
    for path in groups:
        siblings[posixpath.dirname(path)].append(path in listing.finished)
    marked_anywhere = any(map(any, siblings.values()))
    marked = {parent: any(m) if len(m) > 1 else marked_anywhere for parent, m in siblings.items()}
    return [
        Partition(
            path.removeprefix(listing.base).lstrip("/"),
            digest([(name[len(path) :], file.stamp) for name, file in files.items()]),
            list(files.values()),
            waiting=marked[posixpath.dirname(path)] and path not in listing.finished,
        )
        for path, files in groups.items()
    ]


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
    last = set(sorted({each[key] for each in keys.values()}, key=natural_order)[-window:])
    return [name for name in ordered if keys[name][key] in last]


def _keys(name: str) -> Mapping[str, str]:
    return {key: unquote(value) for key, value in re.findall(r"([^/=]+)=([^/]*)", name)}
