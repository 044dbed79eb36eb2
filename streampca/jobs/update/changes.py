"""How the partitions of a model differ from those of the last one."""

from dataclasses import dataclass, field
from typing import Any

from streampca.engine.progress import log
from streampca.errors import listed
from streampca.fs.locations import natural_order
from streampca.jobs.update.ledger import Ledger
from streampca.jobs.update.moved import same_rows
from streampca.store.manifest import Entry
from streampca.store.state import State


@dataclass(frozen=True, kw_only=True)
class Changes:
    """The partitions of this model against those of the last one published."""

    added: int
    replaced: int
    removed: int
    unchanged: int
    read: int
    waiting: list[str]
    partitions: dict[str, list[str]]  # the names of those "added", "replaced" and "removed"
    # Numeric columns of the partitions that were read, which the state did not begin with.
    new_columns: list[str] = field(default_factory=list)
    # Components that swapped places or rotated.
    axes: list[dict[str, Any]] = field(default_factory=list)


def count_changes(state: State, ledger: Ledger) -> Changes:
    """Compare the ledger with the last commit. What is still stale counts as if it were read."""
    before = state.manifest.in_model
    names = ledger.chosen()
    stale = {partition.name for partition in ledger.stale()}
    added = [name for name in names if name not in before]
    replaced = [
        name
        for name in names
        if name in before
        and (name in stale or not _is_unchanged(state, name, ledger.entries[name]))
    ]
    removed = sorted(before.keys() - set(names), key=natural_order)
    waiting = [name for name, partition in ledger.present.items() if partition.waiting]
    if waiting:
        log.info("Waiting for a _SUCCESS marker in %s.", listed(waiting))
    return Changes(
        added=len(added),
        replaced=len(replaced),
        removed=len(removed),
        unchanged=len(names) - len(added) - len(replaced),
        read=len(ledger.read) + len(stale),
        waiting=waiting,
        partitions={"added": added, "replaced": replaced, "removed": removed},
    )


def _is_unchanged(state: State, name: str, entry: Entry) -> bool:
    """Tell whether the summary is the last model's, or was only made again to be sure of it."""
    file_before = state.manifest.in_model[name]
    if entry.file == file_before:
        return True
    before = state.manifest.entries.get(name)
    if before is None or before.stamp != entry.stamp or not state.has(file_before):
        return False
    return same_rows(
        state.read_summary(file_before).scatter, state.read_summary(entry.file).scatter
    )
