"""Keeping decoded blocks from one pass to the next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from streampca.data.derived.kept import Compact, kept
from streampca.data.memory.block_store import BlockStore
from streampca.data.source import Part, PartSizing, Source
from streampca.engine.plan import Plan

# Of the memory that running tasks leave. The rest is for what the allocator cannot give back.
KEPT_SHARE_OF_SPARE = 0.9


@dataclass(frozen=True, kw_only=True)
class KeepingPlan:
    """Where a job of several passes would keep the blocks of a source."""

    bytes_per_process: int  # the memory that there is for them
    processes: int
    use_scratch: bool  # whether the others go to disk, and are not read again

    @classmethod
    def of(cls, source: Source, spare_bytes: int, processes: int) -> KeepingPlan:
        """Use the spare memory, and the disk only for a source that is dear to read."""
        return cls(
            bytes_per_process=int(KEPT_SHARE_OF_SPARE * max(spare_bytes, 0)),
            processes=processes,
            use_scratch=source.provenance.remote or source.slow_to_decode,
        )

    def in_memory(self, nbytes: float) -> int:
        """Return how many of these bytes would stay in memory."""
        return int(min(nbytes, self.bytes_per_process * self.processes))


class Keeping:
    """The stores in which a job keeps things from one pass to the next."""

    def __init__(self, plan: KeepingPlan, stores: Sequence[Any], *, downloads: bool) -> None:
        self.plan = plan
        self.stores = stores
        self.downloads = downloads  # whether the bytes that come from a store are kept

    def pinned(self, plan: Plan[Any]) -> Plan[Any]:
        """Return the plan as it must be for what is kept. Bytes can be cut in any way."""
        return plan


class KeepingBlocks(Keeping):
    """Makes the passes of a solver use the same parts, so that their blocks can be used again."""

    def __init__(
        self, plan: KeepingPlan, stores: Sequence[Any], compact: Compact | None, *, downloads: bool
    ) -> None:
        super().__init__(plan, stores, downloads=downloads)
        self._compact = compact
        self._first_plans: dict[bool, Plan[Any]] = {}  # one for slabs, and one for bands of rows
        self._parts: dict[bool, list[Part]] = {}

    def pinned(self, plan: Plan[Any]) -> Plan[Any]:
        """Return the plan, cut as the first plan of its kind was, and into kept parts."""
        is_slabs = plan.step.cut is not None
        first = self._first_plans.setdefault(is_slabs, plan)
        return replace(first, step=plan.step, cut=partial(self._kept_parts, is_slabs))

    def _kept_parts(self, is_slabs: bool, sizing: PartSizing) -> Iterator[Part]:
        first = self._first_plans[is_slabs]
        if sizing.boundary:  # a resumed pass, whose parts may end elsewhere
            return self._keyed(is_slabs, first.parts(sizing.boundary))
        if first.source.graph:
            return self._keyed(is_slabs, first.parts())
        if is_slabs not in self._parts:
            self._parts[is_slabs] = list(self._keyed(is_slabs, first.parts()))
        return iter(self._parts[is_slabs])

    def _keyed(self, is_slabs: bool, parts: Iterator[Part]) -> Iterator[Part]:
        start = 0
        for number, part in enumerate(parts):
            # A part with no extent would share its start with the next.
            key = (is_slabs, start, part.extent, 0 if part.extent else number)
            start += part.extent
            if part.needs and self._is_kept_here(key):
                yield replace(kept(part, key), needs=())  # so Dask does not compute them again
            else:
                yield kept(part, key, self._compact)

    def _is_kept_here(self, key: Any) -> bool:
        return any(isinstance(store, BlockStore) and key in store for store in self.stores)
