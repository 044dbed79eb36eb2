"""Passes over one source: each a reduce, in bounded waves, with checkpoints between them."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, Self

from streampca.core.stats.tree import Summary, Tree, subtrees
from streampca.data.buffers import release_buffers
from streampca.data.source import (
    Source,
)
from streampca.engine.graph import Wave, run_fold
from streampca.engine.plan import Plan, Step, Task
from streampca.engine.progress import Progress, log
from streampca.engine.resources import Resources, format_bytes
from streampca.engine.schedulers import choose_scheduler
from streampca.errors import InputError
from streampca.fs.digests import digest
from streampca.fs.locations import Location
from streampca.fs.outputs import check_output
from streampca.store.checkpoint import Checkpoint

_WAVE_TASKS = 1024
_CHECKPOINT_SECONDS = 40.0
_CHECKPOINT_SHARE = 0.03


class Run:
    """Use as a context manager: checkpoints are cleared when the block succeeds."""

    def __init__(
        self,
        source: Source,
        resources: Resources,
        job: str = "",
        options: object = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """`job` tells jobs on one input apart; `options` is all else that a result depends on."""
        self.source, self.resources, self.passes = source, resources, 0
        self.scheduler = choose_scheduler(source, resources)
        self._checkpoint = None
        stamp = source.provenance.stamp() if resources.checkpoint is not None else None
        preprocessed = source.schema.preprocessed
        self.key = digest(stamp, options, preprocessed and preprocessed.signature)
        if resources.checkpoint is not None:
            if stamp is None:
                raise InputError(
                    f"checkpoint cannot be used with {source.name}: there is no telling whether "
                    "its data has changed since the last run. Pass the path of the data instead."
                )
            folder = Location.of(resources.checkpoint, storage_options)
            check_output(
                folder / "streampca-checkpoint", source.provenance.locations, overwrite=True
            )
            places = [location.identity for location in source.provenance.locations]
            self._checkpoint = Checkpoint(folder, digest(job, places))
        self.scheduler.check_sees(source.provenance.locations)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        release_buffers()
        if error is None and self._checkpoint:
            self._checkpoint.clear()

    def plan(self, step: Step[Summary]) -> Plan[Summary]:
        return Plan.of(self.source, step, self.resources.memory)

    def check_memory(self, step: Step[Summary]) -> None:
        plan = self.plan(step)
        if first := list(islice(plan.tasks(), 1)):
            plan.most_at_once(first, self.scheduler.memory)

    def estimate(self, step: Step[Summary]) -> dict[str, Any]:
        """What a pass would take, found without reading any rows."""
        plan, limit = self.plan(step), self.scheduler.memory
        tasks = plan.tasks()
        first = list(islice(tasks, _WAVE_TASKS))
        at_once = (
            min(plan.most_at_once(first, limit), self.scheduler.slots, len(first)) if first else 0
        )
        return {
            "n_samples": self.source.rows,
            "n_features": self.source.schema.width,
            "bytes": self.source.nbytes,
            "passes": 1,
            "tasks": len(first) + sum(1 for _ in tasks),
            "tasks_at_once": at_once,
            "memory": plan.memory(first, at_once) if first else 0,
            "memory_limit": limit,
        }

    def has_begun(self, step: Step[Summary]) -> bool:
        """Whether the checkpoint holds some of this step as the next pass."""
        saved = self._checkpoint
        return saved is not None and saved.holds(self.passes + 1, self._key_of(self.plan(step)))

    def reduce(
        self, step: Step[Summary], usable: Callable[[Summary], bool] | None = None
    ) -> Summary:
        """`usable` may reject what a checkpoint holds."""
        self.passes += 1
        plan = self.plan(step)
        key = self._key_of(plan)
        tree: Tree[Summary] = Tree()
        if self._checkpoint:
            tree = self._checkpoint.load(self.passes, key, step.summary)
            if usable and (so_far := tree.total()) and not usable(so_far):
                tree = Tree()
        tasks = plan.tasks()
        done = sum(_bytes(task) for task in islice(tasks, tree.leaves))
        label = step.label if self.passes == 1 else f"{step.label} (pass {self.passes})"
        if tree.leaves:
            log.info("%s: resuming after %s", label, format_bytes(done))
        with closing(
            Progress(label, self.source.nbytes, done, self.resources.progress)
        ) as progress:
            try:
                total = self._waves(plan, tasks, tree, key, progress)
            except InputError:
                # A change is the likelier cause of what looks like damage.
                self.source.provenance.check_unchanged()
                raise
        self.source.provenance.check_unchanged()
        return step.fold(()) if total is None else total

    def _key_of(self, plan: Plan[Summary]) -> str:
        """It must change with anything that moves a row from one task to another."""
        return digest(self.key, plan.step.label, plan.step.identity, plan.sizing, plan.task_bytes)

    def _waves(
        self,
        plan: Plan[Summary],
        tasks: Iterator[Task],
        tree: Tree[Summary],
        key: str,
        progress: Progress,
    ) -> Summary | None:
        started, first, saving = time.monotonic(), tree.leaves, 0.0
        while True:
            size = self._wave_size(plan, tree.leaves - first, time.monotonic() - started, saving)
            wave = self._take(plan, tasks, size)
            if not wave:
                return tree.total()
            if not self._checkpoint and not tree.leaves and self._is_all(wave, size):
                (total,) = self._compute(plan, wave, 0, progress, joined=True)
                return total
            spans = subtrees(tree.leaves, tree.leaves + len(wave))
            results = self._compute(plan, wave, tree.leaves, progress, joined=False)
            for span in spans:
                tree = tree.push(results.pop(0), len(span))
            del wave
            if self._checkpoint:
                before = time.monotonic()
                self._checkpoint.save(self.passes, key, tree)
                saving = time.monotonic() - before

    def _is_all(self, wave: Sequence[Task], size: int) -> bool:
        return len(wave) < size and self.source.capabilities.rereadable

    def _wave_size(self, plan: Plan[Summary], done: int, elapsed: float, saving: float) -> int:
        if self.source.graph:
            # A second wave repeats the upstream work that they share. But slabs share every
            # chunk, so one wave of them would hold the whole array.
            return self.scheduler.slots if plan.step.cut else 1 << 62
        if not self.source.capabilities.rereadable:
            return self.scheduler.slots
        if not self._checkpoint:
            return (
                _WAVE_TASKS if self.scheduler.local else max(_WAVE_TASKS, 16 * self.scheduler.slots)
            )
        # Waves start short and grow, so a short run is protected and a long one is not slowed.
        seconds = max(min(elapsed, _CHECKPOINT_SECONDS), saving / _CHECKPOINT_SHARE)
        slots = self.scheduler.slots
        rounds = int(done * seconds / elapsed / slots) if done else 1
        return slots * min(max(rounds, 1), _WAVE_TASKS)

    def _take(self, plan: Plan[Summary], tasks: Iterator[Task], size: int) -> list[Task]:
        wave = list(islice(tasks, 1))
        if wave and not self.source.capabilities.rereadable:  # these tasks carry their rows
            size = min(size, plan.most_at_once(wave, self.scheduler.memory))
        return wave + list(islice(tasks, size - 1))

    def _compute(
        self, plan: Plan[Summary], tasks: list[Task], first: int, progress: Progress, joined: bool
    ) -> list[Summary]:
        at_once = plan.most_at_once(tasks, self.scheduler.memory)
        if len(tasks) == 1 and self.scheduler.local and not self.source.graph:
            result = run_fold(plan.step.fold, tasks[0])  # one task needs no scheduler
            progress.advance(_bytes(tasks[0]))
            return [result]
        wave = Wave(plan.step, tasks, first, at_once)
        roots = [wave.merge(span) for span in subtrees(first, first + len(tasks))]
        keys = [wave.total(roots)] if joined else roots
        on_leaf = (lambda at: progress.advance(_bytes(tasks[at]))) if progress.shown else None
        return list(self.scheduler.run(wave, self.source.graph, keys, at_once, on_leaf))


def _bytes(task: Task) -> int:
    return sum(part.nbytes for part in task)
