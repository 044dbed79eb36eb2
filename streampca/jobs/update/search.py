"""Looking for the rows of vanished partitions among those that are read, under `keep_deleted`.

Where the summaries add up, `moved` has settled the matter. This is for rows that come back among
others, or only in part, and would then count twice.
"""

from collections import Counter
from dataclasses import replace

from streampca.engine.progress import log
from streampca.errors import InputError, listed
from streampca.fs import hive
from streampca.jobs.update.ledger import Ledger
from streampca.jobs.update.moved import may_hold, total_of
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

    def sought(self) -> list[int]:
        """Return the hashes of rows of the vanished partitions."""
        if not self._retention.keep_deleted:
            return []
        entries = [self._with_samples(name) for name in self._ledger.vanished()]
        return [each for entry in entries for each in (*entry.witnesses, *(entry.samples or ()))]

    def settle(self) -> None:
        """Refuse to go on if rows would count twice, or with `prune` forget where they were."""
        ledger = self._ledger
        read = [name for name in self.found if name not in self.accounted_for]
        if not (read and self._retention.keep_deleted):
            return
        counts: Counter[int] = Counter()
        for name in read:
            counts.update(self.found[name])
        rows = sum(checksum.rows for name in read if (checksum := ledger.entries[name].checksum))
        in_model = set(ledger.chosen())
        for name in ledger.vanished():
            entry = ledger.entries[name]
            is_sure = _has_turned_up(entry, counts, rows)
            if not (is_sure or (name in in_model and self._may_be_among(name, read, counts))):
                continue
            hashes = {*entry.witnesses, *(entry.samples or ())}
            holders = listed([each for each in read if hashes & self.found[each].keys()] or read)
            if name in in_model and not self._retention.prune:
                raise _refusal(name, holders, is_sure=is_sure)
            if is_sure:
                log.info("Forgetting %s, whose rows are in %s now.", name, holders)
            else:
                log.warning("Forgetting %s, whose rows seem to be in %s now.", name, holders)
            del ledger.entries[name]

    def _with_samples(self, name: str) -> Entry:
        """Return a vanished partition's entry, which from now on holds its summary's samples."""
        entry = self._ledger.entries[name]
        if entry.samples is None and self._state.has(entry.file):
            _, samples = from_origins(self._state.read_summary(entry.file).origins)
            entry = self._ledger.entries[name] = replace(entry, samples=samples)
        return entry

    def _may_be_among(self, name: str, read: list[str], counts: Counter[int]) -> bool:
        """Tell whether plain rows went just as others came of which they could be a part."""
        entries = self._ledger.entries
        entry = entries[name]
        if entry.vanished or (entry.witnesses and not entry.samples):
            return False
        if not (Counter(entry.samples) <= counts and self._state.has(entry.file)):
            return False
        # A compaction stays within its hive folder, so a folder beside it holds other rows.
        keys = hive.folder_keys(name).keys()
        if keys and all(hive.folder_keys(other).keys() == keys for other in read):
            return False
        whole = total_of(self._state, [entries[other].file for other in read])
        return whole is not None and may_hold(whole, self._state.read_summary(entry.file).scatter)


def _has_turned_up(entry: Entry, counts: Counter[int], rows: int) -> bool:
    """Tell whether chance cannot explain the rows of a partition that are among so many others."""
    samples = entry.samples or ()
    singles = sum(counts[sample] == 1 for sample in set(samples))
    if not entry.witnesses:
        return singles >= _TELLING_SINGLES and Counter(samples) <= counts
    by_chance = len(samples) * rows / 2**LEAST_BITS
    some_have = singles >= _FEWEST_SINGLES + _CHANCE_MARGIN * by_chance
    return some_have or all(witness in counts for witness in entry.witnesses)


def _refusal(name: str, holders: str, *, is_sure: bool) -> InputError:
    if is_sure:
        return InputError(
            f"{name} has vanished, and rows of it are now in {holders}, among others or with "
            "changes. With --keep-deleted they would count twice. Add --prune (prune=True) to "
            "forget the vanished partitions whose rows are found again."
        )
    return InputError(
        f"{name} has vanished, and its rows are too plain to tell whether they are now in "
        f"{holders}. If they are, they would count twice. Add --prune (prune=True) to forget it. "
        "If they are not, move the new files away for one update. Hive folders, such as "
        "day=2025-01-31, leave no such doubt."
    )
