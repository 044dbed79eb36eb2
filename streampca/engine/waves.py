"""How many tasks go to the scheduler together."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from streampca.engine.plan import Plan, Task
from streampca.engine.schedulers.choice import Scheduler

# Keeps a wave's graph small, while the wait for its last task is still a small share of it.
WAVE_TASKS = 1024
# A large cluster gets this many tasks for each thread, for the same reason.
_TASKS_PER_SLOT = 16
# The most work that an interruption should lose ...
_CHECKPOINT_SECONDS = 40.0
# ... unless saving would then take more than this share of the time.
_CHECKPOINT_SHARE = 0.03


class Waves:
    """The tasks of one pass, handed out a wave at a time."""

    def __init__(
        self, plan: Plan[Any], tasks: Iterator[Task], scheduler: Scheduler, *, checkpointed: bool
    ) -> None:
        self._plan = plan
        self._tasks = tasks
        self._scheduler = scheduler
        self._checkpointed = checkpointed
        self._started = time.monotonic()
        self._taken = 0
        self._saving_seconds = 0.0
        self.exhausted = False  # whether the last wave is known to have been taken

    def take(self) -> list[Task]:
        """Return the next wave, which is empty at the end of the pass."""
        wave = list(islice(self._tasks, 1))
        if wave:
            size = self._size(wave)
            wave += islice(self._tasks, size - 1 if size else None)
            self.exhausted = size is None or len(wave) < size
        self._taken += len(wave)
        return wave

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Time the saving of a checkpoint, so that a slow one is done less often."""
        before = time.monotonic()
        yield
        self._saving_seconds = time.monotonic() - before

    def _size(self, first: list[Task]) -> int | None:
        """Return the number of tasks in the wave that begins with `first`, or None for all."""
        source, scheduler = self._plan.source, self._scheduler
        if not source.capabilities.rereadable:  # these tasks carry their rows
            return min(scheduler.slots, self._plan.most_at_once(first, scheduler.memory))
        if source.graph:
            # A second wave repeats the upstream work that they share. But slabs share every
            # chunk, so one wave of them would hold the whole array.
            return scheduler.slots if self._plan.step.cut else None
        if self._checkpointed:
            return self._size_between_checkpoints()
        if scheduler.local:
            return WAVE_TASKS
        return max(WAVE_TASKS, _TASKS_PER_SLOT * scheduler.slots)

    def _size_between_checkpoints(self) -> int:
        """Start short and grow, so that a short run is protected and a long one is not slowed."""
        slots = self._scheduler.slots
        elapsed = time.monotonic() - self._started
        if not (self._taken and elapsed):
            return slots
        seconds = max(min(elapsed, _CHECKPOINT_SECONDS), self._saving_seconds / _CHECKPOINT_SHARE)
        rounds = int(self._taken / elapsed * seconds / slots)
        return slots * min(max(rounds, 1), WAVE_TASKS)
