"""Bringing the summaries up to date: read what is stale, and forget what has moved."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from streampca.data.options import Input
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.engine.progress import log
from streampca.engine.resources import Resources
from streampca.errors import InputError, listed
from streampca.formats.opening import open_as_fitted
from streampca.fs.locations import natural_order
from streampca.fs.pool import at_once
from streampca.jobs.update.ledger import Ledger
from streampca.jobs.update.moved import Summarised, checksum_of, moved_rows
from streampca.jobs.update.partitions import Partition, input_of
from streampca.jobs.update.retention import Retention
from streampca.jobs.update.search import Search
from streampca.jobs.update.summaries import partitions_in_pass, summaries_kept, summarise
from streampca.jobs.update.witnesses import from_origins
from streampca.results.moments import Accumulated
from streampca.store.manifest import Entry
from streampca.store.state import State

_TAKE_FOR_GAPS = 'To take what it lacks for gaps, set missing (--missing) to "mean" or "drop".'


@dataclass(kw_only=True)
class Refresh:
    """One update's reading. It writes summaries to the state and entries to the ledger."""

    state: State
    ledger: Ledger
    given: Input
    schema: Schema
    missing: str
    retention: Retention
    resources: Resources
    new_columns: dict[str, str] = field(default_factory=dict, init=False)  # and where each is first
    _search: Search = field(init=False)
    _kept: dict[str, Accumulated] = field(default_factory=dict, init=False)

    def run(self) -> dict[str, Accumulated]:
        """Read until no partition of the model is stale.

        Return, by file, as many of the new summaries as may stay in memory until they are merged.
        """
        self._search = Search(self.state, self.ledger, self.retention)
        stale = self.ledger.stale()
        if not stale and callable(self.given.reading.preprocess):
            # Opening shows whether the function is still the same, even if nothing is new.
            for partition in self.ledger.readable(self.ledger.chosen())[-1:]:
                self._open(partition)
        while True:
            for partitions in self._in_passes(stale):
                self._read(partitions)
            self._forget_moved()
            for partitions in self._in_passes(self._search.unsearched()):
                self._search_again(partitions)
            self._search.settle()
            # Forgetting a renamed partition can bring another into the window.
            stale = self.ledger.stale()
            if not stale:
                self._report_new_columns()
                return self._kept

    def _in_passes(self, partitions: Sequence[Partition]) -> list[Sequence[Partition]]:
        size = partitions_in_pass(self.schema, self.missing, self.resources)
        return [partitions[first : first + size] for first in range(0, len(partitions), size)]

    def _open_each(self, partitions: Sequence[Partition]) -> list[tuple[Partition, Source]]:
        if partitions[0].band:  # bands share their array
            sources = [self._open(partitions[0])] * len(partitions)
        else:
            remote = not partitions[0].files[0].location.local
            sources = at_once(self._open, partitions, remote=remote)
        return list(zip(partitions, sources, strict=True))

    def _open(self, partition: Partition) -> Source:
        """Open a partition with the state's features, whichever columns it has."""
        given = input_of(self.given, [partition])
        opened = partial(
            open_as_fitted,
            given,
            self.schema,
            given.reading.remembered(),
            to_fit=True,
            passes_over_new_columns=True,
        )
        if self.missing != "error":
            return opened(lacking_are_gaps=True)
        try:
            return opened()
        except InputError as error:
            if not isinstance(error.__cause__, ConnectionError) and _opens(opened):
                raise InputError(f"{error} {_TAKE_FOR_GAPS}") from None
            raise

    def _report_new_columns(self) -> None:
        if self.new_columns:
            log.warning(
                "%s: passing over the new numeric column %s, as %s keeps the features that it "
                "began with. To use it, start a new state folder.",
                listed(list(dict.fromkeys(self.new_columns.values()))),
                listed([f'"{name}"' for name in self.new_columns]),
                self.state.folder,
            )

    def _read(self, partitions: Sequence[Partition]) -> None:
        """Summarise some partitions in one pass, and record them."""
        state, ledger = self.state, self.ledger
        sought = self._search.sought()
        # A killed run's summary does not say what its rows hold of vanished ones.
        may_reuse = not (self.retention.keep_deleted and ledger.vanished())
        unread, entries, left = [], {}, []
        for partition, source in self._open_each(partitions):
            for column in source.new_columns:
                self.new_columns.setdefault(column, partition.name)
            entries[partition.name] = ledger.new_entry(partition, source.provenance)
            if state.has(entries[partition.name].file) and may_reuse:
                left.append(partition.name)  # by a run that was killed
            else:
                unread.append((partition, source))
        stored = state.read_summaries([entries[name].file for name in left])
        for name in left:
            self._record(name, entries[name], stored.pop(entries[name].file))
        if not unread:
            return
        summaries = summarise(unread, missing=self.missing, resources=self.resources, sought=sought)
        reading = self.given.reading.remembered()
        by_file = {
            entries[summary.name].file: Accumulated(
                scatter=summary.scatter,
                schema=self.schema,
                reading=reading,
                origins=summary.origins,
            )
            for summary in summaries
        }
        state.add_summaries(by_file)
        for summary in summaries:
            entry = entries[summary.name]
            self._record(summary.name, entry, by_file[entry.file])
            self._search.take(summary.name, summary.found)

    def _search_again(self, partitions: Sequence[Partition]) -> None:
        """Read partitions whose summaries are current, only for the rows of others among theirs."""
        log.info("Looking for vanished rows in %s.", listed([each.name for each in partitions]))
        opened, sought = self._open_each(partitions), self._search.sought()
        for each in summarise(
            opened, missing=self.missing, resources=self.resources, sought=sought
        ):
            self._search.take(each.name, each.found)

    def _record(self, name: str, entry: Entry, moments: Accumulated) -> None:
        if len(self._kept) < summaries_kept(self.schema, self.missing, self.resources):
            self._kept[entry.file] = moments
        witnesses, _ = from_origins(moments.origins)
        checksum = checksum_of(moments.scatter)
        self.ledger.record(name, replace(entry, checksum=checksum, witnesses=witnesses))

    def _forget_moved(self) -> None:
        """Forget the vanished partitions whose rows are in others now."""
        ledger, before = self.ledger, self.state.manifest.entries
        vanished = ledger.vanished()
        newly = [name for name in vanished if not ledger.entries[name].vanished]
        if not (newly or (vanished and ledger.read)):
            return
        # Rows can be moved into a partition that was there, so its earlier version is gone too.
        superseded = [(name, before[name]) for name in ledger.read if name in before]
        present = [name for name in ledger.entries if name in ledger.present]
        searches = [
            (newly, [], ledger.read),
            (newly, superseded, ledger.read),
            # The new files may have come before the old ones went, or after.
            (newly, [], present),
            (vanished, [], ledger.read),
        ]
        taken: set[str] = set()
        for gone_names, versions, there_names in searches:
            gone = self._summarised(self._entries_of(gone_names))
            if not gone:
                continue
            there = self._summarised(self._entries_of(set(there_names) - taken))
            moved, holders = moved_rows(self.state, gone + self._summarised(versions), there)
            taken |= {holder.name for holder in holders}
            self._search.accounted_for |= {holder.name for holder in holders}
            for partition in moved.intersection(gone):
                del ledger.entries[partition.name]

    def _entries_of(self, names: Iterable[str]) -> list[tuple[str, Entry]]:
        """Return the entries that the ledger still has of these names, with their checksums."""
        entries = self.ledger.entries
        known = [name for name in names if name in entries]
        for name in known:
            entries[name] = self._with_checksum(entries[name])
        return [(name, entries[name]) for name in known]

    def _summarised(self, entries: Iterable[tuple[str, Entry]]) -> list[Summarised]:
        """Return those with rows and a summary, in natural order."""
        found = []
        for name, entry in entries:
            checksum = self._with_checksum(entry).checksum
            if checksum and checksum.rows and self.state.has(entry.file):
                found.append(Summarised(name=name, file=entry.file, checksum=checksum))
        return sorted(found, key=lambda partition: natural_order(partition.name))

    def _with_checksum(self, entry: Entry) -> Entry:
        if entry.checksum or not self.state.has(entry.file):
            return entry
        return replace(entry, checksum=checksum_of(self.state.read_summary(entry.file).scatter))


def _opens(opened: Callable[..., Source]) -> bool:
    """Tell whether a partition can be opened if the features that it lacks are gaps."""
    try:
        opened(lacking_are_gaps=True)
    except InputError:
        return False
    return True
