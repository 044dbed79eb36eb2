"""One night's view: the partitions that are there now, beside those that the state remembers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streampca.core.model.options import Options
from streampca.data.options import Input
from streampca.data.schema import Schema
from streampca.data.source import Band
from streampca.engine.progress import log
from streampca.engine.resources import Resources, require
from streampca.errors import InputError, listed
from streampca.formats.listing import Listing
from streampca.formats.opening import open_as_fitted, open_source
from streampca.fs.digests import content_digest, digest
from streampca.jobs.update.partitions import Partition, in_window, only, partitions_of
from streampca.jobs.update.summaries import read_stored, summarise
from streampca.results.moments import Accumulated
from streampca.solvers.covariance import solving_bytes
from streampca.store.model import read_model
from streampca.store.moments import write_moments
from streampca.store.schema import encode_schema
from streampca.store.state import State

Entries = dict[str, dict[str, str]]  # by partition: its stamp, its summary's file, and its content


@dataclass(frozen=True)
class Retention:
    window: int | None = None
    window_by: str | None = None
    keep_deleted: bool = False
    prune: bool = False


@dataclass(frozen=True)
class Changes:
    """Counts of partitions, of this model against the last one published."""

    added: int
    replaced: int
    removed: int
    unchanged: int
    read: int
    waiting: list[str]
    # Components that swapped places or rotated.
    axes: list[dict[str, Any]] = field(default_factory=list)


class Night:
    def __init__(self, state: State, given: Input, options: Options, retention: Retention) -> None:
        self._state, self._given, self._options, self._retention = state, given, options, retention
        self.reading, manifest = given.reading.remembered(), state.manifest
        self.settings = _settings(given, options)
        _check_settings(state, manifest.get("settings", self.settings), self.settings)
        listing: Listing = given.data
        lone_zarr = [(f.kind, f.location) for f in listing.files] == [("zarr", listing.roots[0])]
        self.present = {
            p.name: p for p in partitions_of(listing, _bands(given) if lone_zarr else None)
        }
        self.entries: Entries = dict(manifest.get("partitions", {}))
        if lone_zarr:  # bands of another length would overlap these
            self.entries = {n: e for n, e in self.entries.items() if n in self.present}
        self.base = listing.base and listing.roots[0].fs.unstrip_protocol(listing.base)
        if retention.keep_deleted and manifest.get("base", self.base) != self.base:
            self._refuse_namesakes()
        self.previous = None
        if manifest.get("model") in state.present:
            self.previous = read_model(state.file(manifest["model"]))
        self._schema = self.previous.schema if self.previous else None
        self._read = 0

    @property
    def schema(self) -> Schema:
        if self._schema is None:
            stored = [e["file"] for e in self.entries.values() if e["file"] in self._state.present]
            self._schema = read_stored(self._state, stored[0]).schema if stored else self._first()
        return self._schema

    def chosen(self) -> list[str]:
        """One that is being rewritten stays as it was until it is finished."""
        keep = self._retention
        names = {n for n, p in self.present.items() if not p.waiting or n in self.entries}
        names |= self.entries.keys() if keep.keep_deleted else set()
        if not names:
            raise InputError(f"{self._given.data.roots[0]}: has no finished partition to fit.")
        return in_window(list(names), keep.window, keep.window_by)

    def stale(self, names: list[str]) -> list[Partition]:
        ready = (
            self.present[n] for n in names if n in self.present and not self.present[n].waiting
        )
        return [p for p in ready if not self._is_current(self.entries.get(p.name), p)]

    def read(self, resources: Resources) -> list[str]:
        """Bring the summaries up to date. Returns the partitions of the model."""
        ready = [partition for partition in self.present.values() if not partition.waiting]
        if callable(self.reading.preprocess) and self.previous and ready:
            # Opening shows whether the function is still the same, even if nothing is new.
            open_as_fitted(self._input_of(ready[-1:]), self.schema, self.reading, to_fit=True)
        # Forgetting a renamed partition can bring another into the window.
        while stale := self.stale(self.chosen()):
            self._summarise(stale, resources)
            self._forget_moved()
        return self.chosen()

    def _summarise(self, stale: list[Partition], resources: Resources) -> None:
        state, schema, missing = self._state, self.schema, self._options.missing
        what = f"An update of {schema.width:,} features"
        require(solving_bytes(schema.width, self._options), resources.memory, what)
        files = {p.name: state.name_for(digest(p.name, p.stamp, self.settings)) for p in stale}
        unread = []
        for partition in stale:
            if (file := files[partition.name]) in state.present:  # from a run that was killed
                self._record(partition, file, read_stored(state, file))
            else:
                unread.append(partition)
        for partition, scatter in summarise(unread, self._given, schema, missing, resources):
            moments = Accumulated(scatter=scatter, schema=schema, reading=self.reading)
            write_moments(moments, state.file(files[partition.name]))
            self._record(partition, files[partition.name], moments)

    def changes(self, names: list[str]) -> Changes:
        before = self._state.manifest.get("in_model", {})
        stale = {partition.name for partition in self.stale(names)}
        same = sum(
            n not in stale and before.get(n) == self.entries[n]["file"]
            for n in names
            if n in before
        )
        added = sum(name not in before for name in names)
        waiting = [name for name, partition in self.present.items() if partition.waiting]
        if waiting:
            log.info("Waiting for a _SUCCESS marker in %s.", listed(waiting))
        removed = len(before.keys() - set(names))
        return Changes(added, len(names) - added - same, removed, same, self._read, waiting)

    def _refuse_namesakes(self) -> None:
        """In another folder, a file of the same name may be other rows, not a correction."""
        if clashes := sorted(self.present.keys() & self.entries.keys()):
            raise InputError(
                f"{self._state.folder}: holds a partition {clashes[0]} from another input folder, "
                "which this one would replace. Pass the same folder every night."
            )

    def _first(self) -> Schema:
        """The columns, chosen as a fresh fit would choose them."""
        source = open_source(self._input_of(self.stale(self.chosen())))
        source.log_notes()
        return source.schema

    def _input_of(self, partitions: list[Partition]) -> Input:
        return replace(self._given, data=only(self._given.data, partitions))

    def _is_current(self, entry: Mapping[str, str] | None, partition: Partition) -> bool:
        return bool(
            entry and entry["stamp"] == partition.stamp and entry["file"] in self._state.present
        )

    def _record(self, partition: Partition, file: str, moments: Accumulated) -> None:
        self._state.present.add(file)
        self.entries[partition.name] = {
            "stamp": partition.stamp,
            "file": file,
            "content": moments.content(),
        }
        self._read += 1

    def _forget_moved(self) -> None:
        """A partition that was renamed must not count under its old name too."""
        here = {self.entries[name]["content"] for name in self.present.keys() & self.entries.keys()}
        here.discard("")
        for name in self.entries.keys() - self.present.keys():
            if self.entries[name]["content"] in here:
                del self.entries[name]


def _bands(given: Input) -> list[Band] | None:
    """A band is also changed when the grid's coordinates are."""
    source = open_source(given)
    grid = content_digest(*encode_schema(source.schema)[1].values())
    if source.bands is None:
        return None
    return [replace(band, stamp=digest(band.stamp, grid)) for band in source.bands()]


def _settings(given: Input, options: Options) -> dict[str, Any]:
    """What the summaries depend on."""
    weights = given.reading.feature_weights
    if weights is not None and not isinstance(weights, str):
        weights = content_digest(np.asarray(weights, np.float64))
    settings = given.reading.to_json() | {"missing": options.missing}
    return settings | ({} if weights is None else {"feature_weights": weights})


def _check_settings(state: State, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    for name in sorted(before.keys() | now.keys()):
        if before.get(name) != now.get(name):
            raise InputError(
                f"{state.folder}: its summaries were made with {name}={before.get(name)!r}, but "
                f"this run has {name}={now.get(name)!r}. Use the same, or start a new state folder."
            )
