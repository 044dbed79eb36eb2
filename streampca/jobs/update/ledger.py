"""The partitions that are there now, beside those that the state folder remembers."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import replace

from streampca.data.derived.rows import no_rows_left
from streampca.data.options import Input
from streampca.data.provenance import Provenance
from streampca.errors import InputError
from streampca.formats.listing import Listing
from streampca.formats.snapshots import LoggedFile
from streampca.fs.digests import digest
from streampca.fs.failures import without_credentials
from streampca.fs.locations import Location
from streampca.jobs.update.dependencies import FurtherFiles, further_stamps
from streampca.jobs.update.partitions import READING_RULES, Partition, is_lone_zarr, partitions_of
from streampca.jobs.update.retention import Retention
from streampca.store.manifest import Entry
from streampca.store.state import State


class Ledger:
    """Says which partitions belong in the model, and which of those must be read."""

    def __init__(self, state: State, given: Input, retention: Retention) -> None:
        self._state = state
        self._retention = retention
        listing: Listing = given.data
        self._root = listing.roots[0]
        self._further = FurtherFiles(self._root, given.reading.storage_options)
        self._rules = ""
        self._filters = given.reading.filters
        # What `chosen` last chose from, and its answer. Sorting thousands of names takes a while.
        self._candidates: set[str] = set()
        self._chosen: list[str] = []

        self.present = {partition.name: partition for partition in partitions_of(given)}
        self.entries = dict(state.manifest.entries)
        self.read: list[str] = []  # the partitions that this update has summarised
        if is_lone_zarr(listing):  # bands of another length would overlap these
            for name in self.vanished():
                del self.entries[name]
        self.base = ""
        if listing.base:
            self.base = without_credentials(self._root.fs.unstrip_protocol(listing.base))
        if retention.keep_deleted:
            self._refuse_namesakes()
        if retention.window is not None:
            _refuse_unordered(listing)

    def read_by(self, settings: object, features_version: int) -> None:
        """Say by which rules partitions are read now. Summaries made by others are stale."""
        self._rules = digest(READING_RULES, json.dumps(settings, sort_keys=True), features_version)

    def vanished(self) -> list[str]:
        """Return the partitions that have a summary, and are no longer there."""
        return [name for name in self.entries if name not in self.present]

    def chosen(self) -> list[str]:
        """Return the model's partitions. One that is being rewritten stays as it was meanwhile."""
        names = {name for name, partition in self.present.items() if not partition.waiting}
        names |= {name for name in self.present if name in self.entries}
        if self._retention.keep_deleted:
            names |= self.entries.keys()
        if not (names or self.present) and self._filters:
            raise no_rows_left(str(self._root))
        if not names:
            raise InputError(f"{self._root}: has no finished partition to fit.")
        if names != self._candidates:
            self._candidates, self._chosen = names, self._retention.in_window(names)
        return self._chosen

    def readable(self, names: Sequence[str]) -> list[Partition]:
        """Return those of the partitions that are there and finished."""
        there = (self.present[name] for name in names if name in self.present)
        return [partition for partition in there if not partition.waiting]

    def stale(self) -> list[Partition]:
        """Return the partitions of the model whose summaries are missing or out of date."""
        read = set(self.read)
        unread = self.readable([name for name in self.chosen() if name not in read])
        return [partition for partition in unread if not self._is_current(partition)]

    def has_news(self) -> bool:
        """Tell whether a partition of the model is new, or has other files than it had."""
        stamps = {name: entry.stamp for name, entry in self.entries.items()}
        return any(each.stamp != stamps.get(each.name) for each in self.readable(self.chosen()))

    def new_entry(self, partition: Partition, provenance: Provenance) -> Entry:
        """Return the entry of a partition that has been opened, with nothing yet of its rows."""
        further, verifiable = further_stamps(partition, provenance)
        key = digest(partition.name, partition.stamp, sorted(further.items()), self._rules)
        return Entry(
            # A killed run's summary is found again by its name, which must then prove it current.
            file=self._state.name_for(key if verifiable else uuid.uuid4().hex),
            stamp=partition.stamp,
            further=further,
            verifiable=verifiable,
            rules=self._rules,
            checksum=None,
            witnesses=(),
            samples=None,
            vanished=False,
        )

    def record(self, name: str, entry: Entry) -> None:
        """Take the entry of a partition whose summary has been stored."""
        self.entries[name] = entry
        self.read.append(name)

    def further_locations(self) -> list[Location]:
        """Return the files, beside their own, that the present partitions depend on."""
        entries = (entry for name, entry in self.entries.items() if name in self.present)
        urls = {url for entry in entries for url in entry.further}
        return [self._further.location(url) for url in sorted(urls)]

    def entries_to_store(self) -> dict[str, Entry]:
        """Return what the next update should remember."""
        wanted = {*self.present, *self.chosen()} if self._retention.prune else self.entries.keys()
        return {
            name: replace(entry, vanished=name not in self.present)
            for name, entry in self.entries.items()
            if name in wanted
        }

    def _is_current(self, partition: Partition) -> bool:
        entry = self.entries.get(partition.name)
        if entry is None or not (entry.verifiable and self._state.has(entry.file)):
            return False
        if (entry.stamp, entry.rules) != (partition.stamp, self._rules):
            return False
        # Its rows could not be recognised once it has vanished, as an earlier release read them.
        if self._retention.keep_deleted and not entry.witnesses and entry.samples == ():
            return False
        return self._further.are_unchanged(entry.further)

    def _refuse_namesakes(self) -> None:
        """In another folder, a file of the same name may be other rows, and not a correction."""
        before = self._state.manifest.base
        if before is None or without_credentials(before) == self.base:
            return
        if namesakes := sorted(self.present.keys() & self.entries.keys()):
            raise InputError(
                f"{self._state.folder}: holds a partition {namesakes[0]} from another input "
                "folder, which this one would replace. Pass the same folder every night."
            )


def _refuse_unordered(listing: Listing) -> None:
    """Refuse a window over the files of a table with a log, whose names are random."""
    for file in listing.files:
        if isinstance(file, LoggedFile) and not file.folder:
            raise InputError(
                f"{file.listed_under}: has no partition columns, so window (--window) cannot tell "
                "which rows are the last. Partition the table by day, or leave the window out."
            )
