"""Cutting a pass into tasks, and working out how many can run at once.

The cut depends on the data's layout and the memory limit. Workers only set how much runs at the
same time, so results repeat bit for bit.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import ceil, log2, sqrt
from typing import Any, Generic, TypeVar

from streampca.core.stats.tree import Mergeable, Summary
from streampca.data.source import Block, Part, PartSizing, Source
from streampca.engine.resources import require

Other = TypeVar("Other", bound=Mergeable)
Task = tuple[Part, ...]

# Nominal speeds of one core. They size tasks, and are never measured: that would move the cut.
READ_RATE = 2e9  # bytes a second
FLOP_RATE = 5e10  # operations a second
_MERGE_RATE = 5e8  # bytes of summary a second
_SCHEDULING_SECONDS = 2e-3  # what Dask spends on one task

# A pass of this length ends before a new worker could join, or progress be missed.
_BRIEF_SECONDS = 0.5
# Work of less than this many times the cost of a task is not worth splitting.
_LEAST_WORTH_SPLITTING = 1.5
# Short work gets a few tasks, and more only if each has this many times its own cost to do. That
# cost is mostly Python's, so no other thread can begin or end a task meanwhile.
_FEW_TASKS, _LEAST_WORK_PER_TASK_COST = 4, 32
# Long work gets tasks of this many times their own cost, which loses half a percent ...
_WORK_PER_TASK_COST = 200
# ... until there are enough of them for any cluster.
_ENOUGH_TASKS = 4096
# Bounds the work that is lost with a worker, and the wait between two checkpoints.
_MOST_TASK_BYTES = 2 << 30
# Bounds the recipe of a task when the files are tiny.
_MOST_PARTS_IN_TASK = 4096
# Several parts to a task keep tasks even, and a part's buffer small.
_PARTS_PER_TASK = 8
# Where neither matters, fewer parts take less of the interpreter, which the threads must share.
_STREAMED_PARTS_PER_TASK = 2
# For tasks that hold all their rows at once: enough to outweigh their scheduling.
_HELD_TASK_BYTES = 16 << 20
# One block may take an eighth of the limit, so that several tasks fit. Larger ones gain nothing.
_BLOCKS_IN_LIMIT = 8
_MOST_BLOCK_BYTES = 512 << 20
# The share of the limit that is left for stacks, allocator slack, BLAS buffers and graphs.
_SLACK = 0.1
# A refusal looks for a limit that is enough. With this margin the search ends in a few steps,
# and these many tasks keep it quick.
_REPLAN_MARGIN = 1.05
_MOST_REPLANS = 20
_TASKS_LOOKED_AT = 16


class CannotResumeError(Exception):
    """The source cannot be cut where the interrupted pass stopped."""


def unbound(parts: Sequence[Part]) -> Any:
    """Stand in for the fold of a step that is only being planned."""
    raise AssertionError("this step was made for planning")


@dataclass(frozen=True, kw_only=True)
class Step(Generic[Summary]):
    """One pass: `fold` turns the parts of a task into a summary, and summaries add up."""

    label: str  # for progress and messages only
    fold: Callable[[Sequence[Part]], Summary]
    summary: type[Summary]
    summary_bytes: int
    work_bytes: int  # for one fold, beside its part
    flops_per_row: float
    block_rows: int
    shared_bytes: int = 0  # held once in each process
    # All that decides the summary beside the input, as plain JSON. A checkpoint goes by it.
    # A job whose passes are always the same needs none.
    identity: Mapping[str, Any] | None = None
    most_part_bytes: int = _MOST_TASK_BYTES
    # Whether parts can end at any block, and a long one takes no more memory than a short one.
    streams_parts: bool = False
    # Cuts the source into other parts than its own bands of rows.
    cut: Callable[[PartSizing], Iterator[Part]] | None = None

    def with_fold(
        self,
        *,
        label: str,
        fold: Callable[[Sequence[Part]], Other],
        summary: type[Other],
        identity: Mapping[str, Any] | None = None,
    ) -> "Step[Other]":
        """Return another pass that costs about the same as this one."""
        changed = {"label": label, "fold": fold, "summary": summary, "identity": identity}
        fields: dict[str, Any] = vars(self) | changed
        return Step(**fields)


@dataclass(frozen=True, kw_only=True)
class Plan(Generic[Summary]):
    """How one step is cut into parts and tasks on one source."""

    source: Source
    step: Step[Summary]
    sizing: PartSizing
    task_bytes: float
    cut: Callable[[PartSizing], Iterator[Part]]

    @classmethod
    def of(cls, source: Source, step: Step[Summary], limit: int) -> "Plan[Summary]":
        """Size the tasks and the parts, given the memory limit."""
        block_bytes = limit // _BLOCKS_IN_LIMIT
        task_bytes = (source.nbytes or _MOST_TASK_BYTES) / _task_count(source, step)
        if source.capabilities.parts_hold_rows:
            most = max(min(_HELD_TASK_BYTES, block_bytes), 2 * step.summary_bytes)
            task_bytes = most if source.nbytes is None else min(task_bytes, most)
            part_bytes = task_bytes
        elif step.streams_parts:
            part_bytes = task_bytes / _STREAMED_PARTS_PER_TASK
        else:
            part_bytes = task_bytes / _PARTS_PER_TASK
        sizing = PartSizing(
            part_bytes=int(max(min(part_bytes, step.most_part_bytes), 1)),
            block_rows=step.block_rows,
            room=block_room(limit),
            keeps_pace=step.streams_parts,
        )
        return cls(
            source=source,
            step=step,
            sizing=sizing,
            task_bytes=task_bytes,
            cut=step.cut or source.parts,
        )

    def parts(self, boundary: int = 0) -> Iterator[Part]:
        """Yield every part. None that cannot be entered midway reaches across `boundary`."""
        sizing = replace(self.sizing, boundary=boundary) if boundary else self.sizing
        return self.cut(sizing)

    def tasks(self, *, boundary: int = 0, first_number: int = 0) -> Iterator[Task]:
        """Yield runs of parts, as even as the parts allow. Lazy, so their number costs no memory.

        A resumed pass gets what lies past `boundary`. Tasks end where they would have ended
        without it, so the same plan resumes to the same bits.
        """
        task: list[Part] = []
        current = 0
        for number, (offset, part) in enumerate(self._parts_past(boundary), first_number):
            index = int((offset + part.nbytes / 2) / self.task_bytes)
            if task and (index != current or len(task) >= _MOST_PARTS_IN_TASK):
                yield tuple(task)
                task = []
            task.append(replace(part, number=number))
            current = index
        if task:
            yield tuple(task)

    def bytes_before(self, boundary: int) -> int:
        """Return how much of the source lies before a boundary, or refuse to resume there."""
        for offset, _ in self._parts_past(boundary):
            return offset
        return self.source.nbytes or 0

    def is_brief(self, cores: int) -> bool:
        """Tell whether the pass is known to be over in moments. A user's function may be slow."""
        if self.source.nbytes is None or self.source.schema.preprocessed:
            return False
        return _nominal_seconds(self.source, self.step) <= _BRIEF_SECONDS * cores

    def memory(self, tasks: Sequence[Task], at_once: int) -> int:
        """Return the bytes that one process needs to run `at_once` of these tasks together."""
        fixed, each = self._needs(tasks)
        return int((fixed + at_once * each) / (1 - _SLACK))

    def most_at_once(self, tasks: Sequence[Task], limit: int) -> int:
        """Return how many of these tasks one process can run together. Refuse if not even one."""
        fixed, each = self._needs(tasks)
        needed = self.memory(tasks, 1)
        if needed > limit:
            reading = max(part.memory for task in tasks for part in task)
            remedy = ", or store the data in smaller chunks" if 2 * reading > each + fixed else ""
            what = f"{self.source.name}: {self.step.label}"
            require(self.limit_that_is_enough(needed), limit, what, remedy)
        return max(int((limit * (1 - _SLACK) - fixed) // each), 1)

    def limit_that_is_enough(self, needed: int) -> int:
        """Return a limit at which the step fits, given that a larger limit makes larger parts."""
        if not self.source.capabilities.rereadable:  # cutting it again would use up its rows
            return needed
        limit = needed
        for _ in range(_MOST_REPLANS):
            # The figure is rounded up for the user, and must still be enough.
            plan = Plan.of(self.source, self.step, int(1.01 * limit))
            needed = plan.memory(list(islice(plan.tasks(), _TASKS_LOOKED_AT)), 1)
            if needed <= limit:
                break
            limit = int(_REPLAN_MARGIN * needed)
        return limit

    def _parts_past(self, boundary: int) -> Iterator[tuple[int, Part]]:
        """Yield what lies past the boundary, each part with the bytes that come before it."""
        start = offset = 0
        for part in self.parts(boundary):
            stop = start + part.extent
            if stop > boundary > start:
                rest = _without_first_rows(part, boundary - start)
                yield offset + part.nbytes - rest.nbytes, rest
            elif stop > boundary or not boundary:
                yield offset, part
            start = stop
            offset += part.nbytes
        if start < boundary:
            raise CannotResumeError

    def _needs(self, tasks: Sequence[Task]) -> tuple[int, int]:
        """Return the bytes that a process needs anyway, and those for each running task."""
        held = sum if self.source.capabilities.parts_hold_rows else max
        reading = max(held(part.memory for part in task) for task in tasks)
        # Finished subtrees wait for their neighbours, at most one on each level of the tree.
        levels = ceil(log2(max((self.source.nbytes or 0) / self.task_bytes, len(tasks))))
        fixed = self.step.shared_bytes + levels * self.step.summary_bytes
        return fixed, max(reading + self.step.work_bytes, 1)


def block_room(limit: int) -> int:
    """Return the most bytes that one block should take under a memory limit."""
    return min(limit // _BLOCKS_IN_LIMIT, _MOST_BLOCK_BYTES)


def _nominal_seconds(source: Source, step: Step[Summary]) -> float:
    """Return the time of a pass on one core."""
    nbytes = source.nbytes or 0
    rows = source.rows if source.rows is not None else nbytes / (8 * source.schema.width)
    return nbytes / READ_RATE + rows * step.flops_per_row / FLOP_RATE


def _task_count(source: Source, step: Step[Summary]) -> int:
    nbytes, seconds = source.nbytes or 0, _nominal_seconds(source, step)
    worth = seconds / (_SCHEDULING_SECONDS + step.summary_bytes / _MERGE_RATE)
    # More tasks keep more cores busy, and each has a cost. The square root balances the two;
    # a power of two divides evenly among the usual numbers of cores.
    count = sqrt(worth)
    if step.streams_parts:  # other parts may be too coarse to share evenly among a few tasks
        count = min(count, max(worth / _LEAST_WORK_PER_TASK_COST, _FEW_TASKS))
    balanced = 1 if worth < _LEAST_WORTH_SPLITTING else max(1 << int(log2(count)), 2)
    for_long_work = min(int(worth / _WORK_PER_TASK_COST), _ENOUGH_TASKS)
    return max(balanced, for_long_work, ceil(nbytes / _MOST_TASK_BYTES))


def _without_first_rows(part: Part, count: int) -> Part:
    """Return the rest of a part whose first rows an interrupted pass had finished."""
    if part.rows is None or part.is_slab:
        raise CannotResumeError
    rows = part.rows - count
    read = partial(_read_after, count, part.read)
    return replace(part, read=read, rows=rows, nbytes=part.nbytes * rows // part.rows)


def _read_after(count: int, read: Callable[..., Iterator[Block]], *chunks: Any) -> Iterator[Block]:
    for block in read(*chunks):
        length = block.values.shape[0]
        if count < length:
            yield block.rows(count) if count else block
        count = max(count - length, 0)
