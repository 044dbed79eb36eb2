"""Recognising rows that have moved to other files, so that they do not count under both names.

After a rename, a split or a compaction, the summaries of some partitions that are gone add up to
those of some that are there. Checksums suggest which, and the whole summaries decide.
"""

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from streampca.core.cells import BadCell
from streampca.core.stats.scatter import Scatter
from streampca.errors import InputError
from streampca.store.manifest import Checksum
from streampca.store.state import State

# Up to this many partitions, every subset is tried. Beyond it, runs of neighbours are ...
_MOST_FOR_SUBSETS = 12
# ... and of those no more than about this many, shortest first.
_MOST_RUNS = 20_000
# Partitions of one size that were each centred have equal checksums, in every combination.
_MOST_FALSE_LEADS = 200
# Summaries of the same rows agree this closely, in standard deviations, even after the rows were
# stored again as float32. Other rows would have to number a million millions to do so by chance.
_SAME_ROWS = 1e-6
# What adding up in another order does to a sum: relative to the spread, and to the mean.
_SPREAD_ROUNDING, _MEAN_ROUNDING = 1e-9, 1e-13
# Its multiples give each column another weight, so that values cannot swap columns unseen.
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# Rows that do not vary, such as a single one, are taken for the same only with this many values.
_TELLING_VALUES = 8


@dataclass(frozen=True, kw_only=True)
class Summarised:
    """One version of a partition."""

    name: str
    file: str
    checksum: Checksum


@dataclass(frozen=True, kw_only=True)
class _Group:
    """Some partitions together, as a chain that shares its start with smaller groups."""

    last: Summarised
    others: "_Group | None"
    rows: int
    total: float
    slack: float

    @classmethod
    def of(cls, others: "_Group | None", last: Summarised) -> "_Group":
        checksum = last.checksum
        return cls(
            last=last,
            others=others,
            rows=checksum.rows + (others.rows if others else 0),
            total=checksum.total + (others.total if others else 0.0),
            slack=checksum.slack + (others.slack if others else 0.0),
        )

    def members(self) -> set[Summarised]:
        members = set()
        group: _Group | None = self
        while group:
            members.add(group.last)
            group = group.others
        return members


def checksum_of(scatter: Scatter) -> Checksum:
    """Return the checksum of the rows that a scatter sums up."""
    weights = 1 + np.arange(len(scatter.mean)) * _GOLDEN_RATIO % 1
    observed = np.where(scatter.empty, 0.0, scatter.weight - scatter.gap_weight)
    with np.errstate(all="ignore"):
        sums = np.where(scatter.empty, 0.0, scatter.mean) * observed
        spreads = scatter.unit * np.sqrt(np.abs(scatter.squares) * observed)
        slack = _SPREAD_ROUNDING * spreads + _MEAN_ROUNDING * np.abs(sums)
        totals = np.array([weights @ sums, weights @ slack])
    total, total_slack = np.where(np.isfinite(totals), totals, 0.0).tolist()
    return Checksum(rows=int(scatter.rows + scatter.dropped), total=total, slack=total_slack)


def same_rows(first: Scatter, second: Scatter) -> bool:
    """Tell whether two scatters agree in their count, means and all products, but for rounding."""
    if (first.rows, first.products.shape) != (second.rows, second.products.shape):
        return False
    if not (first.weight and np.isclose(first.weight, second.weight, rtol=_SAME_ROWS, atol=0)):
        return False
    with np.errstate(all="ignore"):
        roots = np.sqrt(np.abs(first.squares))
        deviation = first.unit * roots / np.sqrt(first.weight)
        allowed = _SAME_ROWS * deviation + _MEAN_ROUNDING * np.abs(first.mean)
        means_agree = (np.abs(first.mean - second.mean) <= allowed) | (first.empty & second.empty)
        factor = second.unit / first.unit
        apart = np.abs(second.products * factor * factor[:, None] - first.products)
        return bool(means_agree.all() and (apart <= _SAME_ROWS * np.outer(roots, roots)).all())


def may_hold(whole: Scatter, part: Scatter) -> bool:
    """Tell whether `whole` can be the summary of the rows of `part` and of further rows."""
    if whole.rows + whole.dropped <= part.rows + part.dropped:
        return False
    rest = whole.weight - part.weight
    # Gaps are filled in from each summary's own rows, so then the products do not add up.
    if rest <= 0 or whole.filled or not np.array_equal(whole.empty, part.empty):
        return True
    with np.errstate(all="ignore"):
        apart = np.where(whole.empty, 0.0, (part.mean - whole.mean) / whole.unit)
        factor = part.unit / whole.unit
        # The products that the further rows would have. Those of real rows are semidefinite.
        products = whole.products - part.products * factor * factor[:, None]
        products -= np.outer(apart, apart * (part.weight * whole.weight / rest))
        roots = np.sqrt(np.where(whole.squares > 0, whole.squares, 1.0))
        products /= np.outer(roots, roots)
    return not np.isfinite(products).all() or np.linalg.eigvalsh(products)[0] >= -_SAME_ROWS


def moved_rows(
    state: State, gone: Sequence[Summarised], there: Sequence[Summarised]
) -> tuple[set[Summarised], set[Summarised]]:
    """Return those of `gone` and those of `there` that together hold the same rows."""
    moved: set[Summarised] = set()
    holders: set[Summarised] = set()
    false_leads = 0
    for old_group, new_group in _likely_pairs(gone, there):
        old, new = old_group.members(), new_group.members()
        if old & moved or new & holders:
            continue
        if _hold_same_rows(state, old, new):
            moved |= old
            holders |= new
        else:
            false_leads += 1
        if false_leads > _MOST_FALSE_LEADS or len(moved) == len(gone):
            break
    return moved, holders


def _likely_pairs(
    gone: Sequence[Summarised], there: Sequence[Summarised]
) -> Iterator[tuple[_Group, _Group]]:
    """Yield groups that may hold the same rows: everything, then the smallest that agree."""
    if not (gone and there):
        return
    # The usual case goes by the count alone, since a change of dtype moves the totals.
    all_gone, all_there = (_runs_from_start(side)[-1] for side in (gone, there))
    if all_gone.rows == all_there.rows:
        yield all_gone, all_there
    key = operator.attrgetter("rows", "total")
    candidates = sorted(_groups(there), key=key)
    for group in sorted(_groups(gone), key=key):
        start = bisect_left(candidates, (group.rows, group.total - group.slack), key=key)
        stop = bisect_right(candidates, (group.rows, group.total + group.slack), key=key)
        for candidate in candidates[start:stop]:
            yield group, candidate


def _groups(partitions: Sequence[Summarised]) -> list[_Group]:
    """Return the sets of partitions that a compaction may have taken, or made."""
    groups: list[_Group] = []
    if len(partitions) <= _MOST_FOR_SUBSETS:
        for partition in partitions:
            groups += [_Group.of(others, partition) for others in (None, *groups)]
        return groups
    longest = max(_MOST_RUNS // len(partitions), 1)
    for start in range(1, len(partitions)):
        groups += _runs_from_start(partitions[start : start + longest])
    return groups + _runs_from_start(partitions) + _runs_from_start(partitions[::-1])[longest:]


def _runs_from_start(partitions: Sequence[Summarised]) -> list[_Group]:
    runs: list[_Group] = []
    for partition in partitions:
        runs.append(_Group.of(runs[-1] if runs else None, partition))
    return runs


def _hold_same_rows(state: State, old: set[Summarised], new: set[Summarised]) -> bool:
    before, now = (total_of(state, [each.file for each in side]) for side in (old, new))
    if before is None or now is None or not same_rows(before, now):
        return False
    # Two days on which a sensor was stuck are alike, and still two days.
    return bool(before.squares.any()) or len(np.unique(before.mean)) >= _TELLING_VALUES


def total_of(state: State, files: Sequence[str]) -> Scatter | None:
    """Return the sum of some summaries, or None if these cannot be of one table."""
    try:
        return reduce(operator.add, (state.read_summary(file).scatter for file in sorted(files)))
    except InputError:
        raise
    except (BadCell, ValueError):  # gaps where others have values, or another width
        return None
