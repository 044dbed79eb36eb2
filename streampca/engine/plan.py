"""Cutting a pass into tasks, and working out how many can run at once.

The cut depends on the data's layout alone. Workers only set how much runs at the same time, so
results repeat bit for bit.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, log2, sqrt
from typing import Any, Generic, TypeVar

from streampca.core.stats.tree import Mergeable, Summary
from streampca.data.source import (
    Part,
    PartSizing,
    Source,
)
from streampca.engine.resources import require

Other = TypeVar("Other", bound=Mergeable)
Task = tuple[Part, ...]

# Nominal speeds of one core. They size tasks, and are never measured: that would move the cut.
READ_RATE, FLOP_RATE, _TASK_SECONDS, _MERGE_RATE = 2e9, 5e10, 2e-3, 5e8
_PARTS_PER_TASK = 8
_MOST_TASK_BYTES = 2 << 30
_HELD_TASK_BYTES = 16 << 20
_MOST_ROOM = 512 << 20
# Stacks, allocator slack, BLAS buffers and graphs.
_SLACK = 0.1


def unbound(parts: Sequence[Part]) -> Any:
    """The fold of a step that is only being planned."""
    raise AssertionError("this step was made for planning")


@dataclass(frozen=True)
class Step(Generic[Summary]):
    """One pass: `fold` turns the parts of a task into a summary, and summaries add up."""

    label: str
    fold: Callable[[Sequence[Part]], Summary]
    summary: type[Summary]
    summary_bytes: int
    work_bytes: int  # for one fold, beside its part
    flops_per_row: float
    block_rows: int
    shared_bytes: int = 0  # held once in each process
    identity: str = ""  # what, beside the input, decides the summary
    most_part_bytes: int = _MOST_TASK_BYTES
    # Parts other than the source's bands of rows.
    cut: Callable[[PartSizing], Iterator[Part]] | None = None

    def doing(
        self, label: str, fold: Callable[[Sequence[Part]], Other], summary: type[Other]
    ) -> "Step[Other]":
        """Another pass that costs about the same."""
        fields: dict[str, Any] = vars(self) | {"label": label, "fold": fold, "summary": summary}
        return Step(**fields)


@dataclass(frozen=True)
class Plan(Generic[Summary]):
    source: Source
    step: Step[Summary]
    sizing: PartSizing
    task_bytes: float

    @classmethod
    def of(cls, source: Source, step: Step[Summary], limit: int) -> "Plan[Summary]":
        task_bytes = (source.nbytes or _MOST_TASK_BYTES) / _task_count(source, step)
        part_bytes = task_bytes / (
            1 if source.provenance.remote and task_bytes < 64 << 20 else _PARTS_PER_TASK
        )
        if source.capabilities.parts_hold_rows:
            most = max(min(_HELD_TASK_BYTES, limit // 8), 2 * step.summary_bytes)
            part_bytes = task_bytes = most if source.nbytes is None else min(task_bytes, most)
        part_bytes = max(min(part_bytes, step.most_part_bytes), 1)
        sizing = PartSizing(
            part_bytes=int(part_bytes), block_rows=step.block_rows, room=min(limit // 8, _MOST_ROOM)
        )
        return cls(source, step, sizing, task_bytes)

    def parts(self) -> Iterator[Part]:
        return (self.step.cut or self.source.parts)(self.sizing)

    def tasks(self) -> Iterator[Task]:
        """Runs of parts, as even as the parts allow. Lazy, so their number costs no memory."""
        task: list[Part] = []
        done = current = 0
        for number, part in enumerate(self.parts()):
            index = int((done + part.nbytes / 2) / self.task_bytes)
            if task and (index != current or len(task) >= 4096):
                yield tuple(task)
                task = []
            task.append(replace(part, number=number))
            done, current = done + part.nbytes, index
        if task:
            yield tuple(task)

    def memory(self, tasks: Sequence[Task], at_once: int) -> int:
        fixed, each = self._needs(tasks)
        return int((fixed + at_once * each) / (1 - _SLACK))

    def most_at_once(self, tasks: Sequence[Task], limit: int) -> int:
        """How many of these tasks one process can run together. Refuses if not even one."""
        fixed, each = self._needs(tasks)
        reads = max(part.memory for task in tasks for part in task)
        remedy = ", or store the data in smaller chunks" if 2 * reads > each + fixed else ""
        require(self.memory(tasks, 1), limit, f"{self.source.name}: {self.step.label}", remedy)
        return max(int((limit * (1 - _SLACK) - fixed) // each), 1)

    def _needs(self, tasks: Sequence[Task]) -> tuple[int, int]:
        held = sum if self.source.capabilities.parts_hold_rows else max
        reading = max(held(part.memory for part in task) for task in tasks)
        # Finished subtrees wait for their neighbours, at most one on each level of the tree.
        levels = ceil(log2(max((self.source.nbytes or 0) / self.task_bytes, len(tasks))))
        fixed = self.step.shared_bytes + levels * self.step.summary_bytes
        return fixed, max(reading + self.step.work_bytes, 1)


def _task_count(source: Source, step: Step[Summary]) -> int:
    nbytes = source.nbytes or 0
    rows = source.rows if source.rows is not None else nbytes / (8 * source.schema.width)
    seconds = nbytes / READ_RATE + rows * step.flops_per_row / FLOP_RATE
    worth = seconds / (_TASK_SECONDS + step.summary_bytes / _MERGE_RATE)
    # More tasks keep more cores busy, and each has a cost. The square root balances the two;
    # a power of two divides evenly among the usual numbers of cores.
    few = 1 if worth < 1.5 else max(1 << int(log2(sqrt(worth))), 2)
    return max(few, min(int(worth / 200), 4096), ceil(nbytes / _MOST_TASK_BYTES))
