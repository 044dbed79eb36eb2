"""Looking for the rows of vanished partitions among those that are read, under `keep_deleted`.

Where the summaries add up, `moved` has settled the matter. This is for rows that come back among
others, or only in part, and would then count twice.

A compaction writes its new files before it deletes the old ones, and an update may run in between.
So the rows of partitions that are still there are sought too, and where they turn up is noted.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from streampca.engine.progress import log
from streampca.errors import InputError, listed
from streampca.fs import hive
from streampca.jobs.update.ledger import Ledger
from streampca.jobs.update.moved import may_hold, total_of
from streampca.jobs.update.partitions import Partition
from streampca.jobs.update.retention import Retention
from streampca.jobs.update.witnesses import LEAST_BITS, from_origins
from streampca.store.manifest import Entry
from streampca.store.state import State

# Whatever the data, fewer than one in a million sets of other rows holds every sample, and this
# many of them just once.
_TELLING_SINGLES = 32
# Of varied rows, this many samples suffice, beyond several times as many as chance would find.
_FEWEST_SINGLES, _CHANCE_MARGIN = 8, 4


class Search:
    """One update's search. Reading fills `found`, and `settle` draws the conclusions."""

    def __init__(self, state: State, ledger: Ledger, retention: Retention) -> None:
        self._state, self._ledger, self._retention = state, ledger, retention
        # For each partition that was read, how many of its rows have each sought hash.
        self.found: dict[str, Counter[int]] = {}
        # The partitions whose rows are all known to be those of vanished ones that are forgotten.
        self.accounted_for: set[str] = set()
        names = ledger.entries.keys() | ledger.present.keys()
        self._seeks_all = retention.keep_deleted and not _are_side_by_side(names)

    def unsearched(self) -> list[Partition]:
        """Return the partitions that may share rows with one that has vanished, unnoticed.

        They were read no later than it was, or without `keep_deleted`. Each is searched for all
        others at once, and so once.
        """
        ledger, entries = self._ledger, self._ledger.entries
        gone = [entries[name] for name in ledger.vanished()]
        if not (gone and self._seeks_all):
            return []
        unread = [name for name in ledger.chosen() if name in entries and name not in self.found]
        return [
            partition
            for partition in ledger.readable(unread)
            if any(entries[partition.name].searched < entry.generation for entry in gone)
        ]

    def take(self, name: str, found: Counter[int]) -> None:
        """Take what reading a partition has found of the `sought` hashes."""
        self.found[name] = found
        if self._seeks_all:
            entries = self._ledger.entries
            entries[name] = replace(entries[name], searched=self._state.generation)

    def sought(self) -> list[int]:
        """Return the hashes of rows of the partitions that have vanished, or may yet."""
        if not self._retention.keep_deleted:
            return []
        entries = [self._with_samples(name) for name in self._watched()]
        return [each for entry in entries for each in _hashes_of(entry)]

    def settle(self) -> None:
        """Refuse to go on if rows may count twice. `prune` forgets only what was surely found."""
        if not self._retention.keep_deleted:
            return
        ledger = self._ledger
        searched = [name for name in self.found if name not in self.accounted_for]
        read = [name for name in searched if name in ledger.read]
        counts: Counter[int] = Counter()
        for name in searched:
            counts.update(self.found[name])
        sums = (ledger.entries[name].checksum for name in searched)
        rows = sum(checksum.rows for checksum in sums if checksum)
        in_model = set(ledger.chosen())
        for name in self._watched():
            holders = self._note_copies(name, searched, counts, rows)
            if name in ledger.present:
                continue
            # Rows count twice just as well if it is their copy that has gone.
            holders += [each for each, entry in ledger.entries.items() if name in entry.copied_to]
            if holders:
                self._forget(name, holders, in_model=name in in_model)
            elif name in in_model and (suspects := self._suspects(name, read, counts)):
                raise _too_plain(name, listed(suspects))

    def _watched(self) -> list[str]:
        """Return the partitions whose rows are sought."""
        ledger = self._ledger
        if not self._seeks_all:
            return ledger.vanished()
        read = set(ledger.read)
        return [name for name in ledger.entries if name not in read]

    def _note_copies(
        self, name: str, searched: list[str], counts: Counter[int], rows: int
    ) -> list[str]:
        """Record and return the other partitions that are known to hold rows of this one."""
        entries = self._ledger.entries
        entry, own = entries[name], self.found.get(name, Counter())
        holders = [each for each in entry.copied_to if each in entries and each not in self.found]
        in_others = Counter({each: counts[each] - own[each] for each in _hashes_of(entry)})
        if _has_turned_up(entry, +in_others, rows):
            holders += self._holders(entry, [each for each in searched if each != name])
        elif entry.samples and Counter(entry.samples) <= in_others:
            entry = replace(entry, recurs=True)
        entries[name] = replace(entry, copied_to=tuple(holders))
        return holders

    def _holders(self, entry: Entry, names: list[str]) -> list[str]:
        hashes = _hashes_of(entry)
        return [name for name in names if hashes & self.found[name].keys()]

    def _forget(self, name: str, holders: list[str], *, in_model: bool) -> None:
        """Drop a vanished partition whose rows were found. One of the model needs `prune`."""
        if in_model and not self._retention.prune:
            raise _found_again(name, listed(holders))
        log.info("Forgetting %s, whose rows are in %s now.", name, listed(holders))
        del self._ledger.entries[name]

    def _with_samples(self, name: str) -> Entry:
        """Return a partition's entry, which from now on holds its summary's samples."""
        entry = self._ledger.entries[name]
        if entry.samples is None and self._state.has(entry.file):
            _, samples = from_origins(self._state.read_summary(entry.file).origins)
            entry = self._ledger.entries[name] = replace(entry, samples=samples)
        return entry

    def _suspects(self, name: str, read: list[str], counts: Counter[int]) -> list[str]:
        """Return the partitions that the plain rows of a vanished one could be a part of.

        Those that came just as it went are judged together, since a compaction may have cut its
        rows anywhere. Those of other nights are judged singly, or every night would be in doubt.
        """
        ledger, entry = self._ledger, self._ledger.entries[name]
        has_just_gone = not entry.vanished
        if entry.samples:
            may_be_in_new = Counter(entry.samples) <= counts
        else:  # an earlier release took none, so nothing could be sought
            may_be_in_new = has_just_gone and not entry.witnesses
        new = read if may_be_in_new else []
        if has_just_gone and self._could_hold(new, name):
            return self._holders(entry, new) or new
        if has_just_gone and entry.recurs:
            others = [each for each in ledger.chosen() if each in ledger.present]
        else:
            others = new
        return [each for each in others if self._could_hold([each], name)]

    def _could_hold(self, others: list[str], name: str) -> bool:
        """Tell whether some partitions can be the rows of a vanished one and further rows."""
        entries = self._ledger.entries
        entry, holders = entries[name], [entries[each] for each in others if each in entries]
        if not 0 < _rows_of(entry) < sum(map(_rows_of, holders)):
            return False
        if _are_side_by_side([name, *others]) or not self._state.has(entry.file):
            return False
        whole = total_of(self._state, [holder.file for holder in holders])
        return whole is not None and may_hold(whole, self._state.read_summary(entry.file).scatter)


def _rows_of(entry: Entry) -> int:
    return entry.checksum.rows if entry.checksum else 0


def _are_side_by_side(names: Iterable[str]) -> bool:
    """Tell whether all are hive folders with the same keys, between which no compaction moves."""
    keys = {frozenset(hive.folder_keys(name)) for name in names}
    return len(keys) == 1 and all(keys)


def _hashes_of(entry: Entry) -> set[int]:
    return {*entry.witnesses, *(entry.samples or ())}


def _has_turned_up(entry: Entry, counts: Counter[int], rows: int) -> bool:
    """Tell whether chance cannot explain the rows of a partition that are among so many others."""
    samples = entry.samples or ()
    singles = sum(counts[sample] == 1 for sample in set(samples))
    if not entry.witnesses:
        return singles >= _TELLING_SINGLES and Counter(samples) <= counts
    by_chance = len(samples) * rows / 2**LEAST_BITS
    some_have = singles >= _FEWEST_SINGLES + _CHANCE_MARGIN * by_chance
    return some_have or all(witness in counts for witness in entry.witnesses)


def _found_again(name: str, holders: str) -> InputError:
    return InputError(
        f"{name} has vanished, and rows of it are now in {holders}, among others or with "
        "changes. With --keep-deleted they would count twice. Add --prune (prune=True) to "
        "forget the vanished partitions whose rows are found again."
    )


def _too_plain(name: str, suspects: str) -> InputError:
    return InputError(
        f"{name} has vanished, and its rows are too plain to tell whether they are now in "
        f"{suspects}, where they would count twice. If they are not, update once with none of "
        "--keep-deleted, --prune and -o, and then as before. If they are, put a file with its "
        "columns and no rows under its name for one update. Hive folders, such as "
        "day=2025-01-31, leave no such doubt."
    )
