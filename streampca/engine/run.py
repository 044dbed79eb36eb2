"""Passes over one source: each a reduce, in bounded waves, with checkpoints between them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, Self, TypeVar

from streampca.core.stats.tree import Summary, subtrees
from streampca.data.derived.kept import Compact
from streampca.data.memory.buffers import release_buffers, reusing_large_buffers
from streampca.data.source import Source
from streampca.engine.budget import Budget
from streampca.engine.keeping import Keeping, KeepingBlocks, KeepingPlan
from streampca.engine.keys import run_key, step_key
from streampca.engine.plan import CannotResumeError, Plan, Step, Task
from streampca.engine.progress import Progress, log
from streampca.engine.resources import Resources, format_bytes
from streampca.engine.schedulers.choice import choose_scheduler
from streampca.engine.stretches import Allowance, Work
from streampca.engine.waves import WAVE_TASKS, Waves
from streampca.errors import InputError, MemoryLimitError
from streampca.fs.digests import digest
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile
from streampca.fs.stamps import unproved
from streampca.fs.stores.bodies import release_rooms
from streampca.store.checkpoint import Checkpoint, Reached

Decision = TypeVar("Decision")
# Enough to meet the largest part of an ordinary source.
_TASKS_LOOKED_AT = 16
# A smaller task is done before a second thread has started.
_WORTH_MORE_CORES_BYTES = 4 << 20
# Of the memory limit, for kept downloads. The others go to scratch disk, which is fast enough.
_DOWNLOADS_SHARE = 1 / 32


class Run:
    """The passes of one job. As a context manager, it clears its checkpoints on success."""

    def __init__(
        self,
        source: Source,
        resources: Resources,
        *,
        job: str = "",
        options: object = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """`job` tells jobs on one input apart. `options` is all else that counts, as plain JSON."""
        self.source = source
        self.resources = resources
        self.passes = 0
        self.scheduler = choose_scheduler(source, resources)
        self.key = ""  # with a checkpoint, a digest of the input's stamp and of the options
        self._keeping: Keeping | None = None
        self._watched = source.provenance  # what is stamped again after a pass
        self._checkpoint = None
        if resources.checkpoint is not None:
            self.key = run_key(source, options)
            folder = Location.of(resources.checkpoint, storage_options)
            inputs = source.provenance.locations
            probe = folder / "streampca-checkpoint"
            OutputFile(location=probe, overwrite=True, inputs=inputs).check()
            places = [location.identity for location in inputs]
            self._checkpoint = Checkpoint(folder, job=digest(job, places), run_key=self.key)
        self.scheduler.check_sees(source.provenance)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        release_buffers()
        release_rooms()
        if error is not None and self.source.abandon:
            self.source.abandon()
        if error is None and self._checkpoint:
            self._checkpoint.clear()

    def plan(self, step: Step[Summary]) -> Plan[Summary]:
        """Return how this step is cut into tasks."""
        plan = Plan.of(self.source, step, self.resources.memory)
        return self._keeping.pinned(plan) if self._keeping else plan

    @contextmanager
    def keeping_blocks(
        self, *, step: Step[Any], reserved_bytes: int = 0, compact: Compact | None = None
    ) -> Iterator[None]:
        """Let the passes in this block read and decode each part once, as far as there is room.

        `step` is the pass that needs the most memory, and sets how the source is cut.
        `reserved_bytes` is what the caller itself holds meanwhile. Every block goes through
        `compact`, whether it is then kept or not.
        """
        outer = self._keeping
        with ExitStack() as stack:
            if outer and outer.downloads:  # the blocks are decoded from those
                plan, stores = outer.plan, outer.stores
            else:
                plan = self.keeping_plan(step=step, reserved_bytes=reserved_bytes)
                if self.source.capabilities.in_memory and compact is None:
                    plan = KeepingPlan.of(self.source, 0, plan.processes)
                stores = stack.enter_context(
                    self.scheduler.stores(plan.bytes_per_process, plan.use_scratch)
                )
            downloads = bool(outer and outer.downloads)
            with self._using(KeepingBlocks(plan, stores, compact, downloads=downloads)):
                self.plan(step)
                yield

    @contextmanager
    def keeping_downloads(self) -> Iterator[None]:
        """Let the passes in this block download each byte once, however they cut the source."""
        source = self.source
        if not source.provenance.remote or source.graph or not source.capabilities.rereadable:
            yield
            return
        plan = KeepingPlan.of(source, int(_DOWNLOADS_SHARE * self.scheduler.memory), processes=1)
        with (
            self.scheduler.stores(plan.bytes_per_process, plan.use_scratch) as stores,
            self._using(Keeping(plan, stores, downloads=True)),
        ):
            yield

    def keeping_plan(self, *, step: Step[Any], reserved_bytes: int = 0) -> KeepingPlan:
        """Return where `keeping_blocks` would keep the blocks."""
        plan = Plan.of(self.source, step, self.resources.memory)
        first = list(islice(plan.tasks(), max(self.scheduler.slots, _TASKS_LOOKED_AT)))
        spare = 0
        if first:
            try:
                spare = self._budget(plan, first).spare
            except MemoryLimitError:  # the pass itself will say so
                spare = 0
        if self.scheduler.local:
            spare -= reserved_bytes
        return KeepingPlan.of(self.source, spare, self.scheduler.processes)

    def check_memory(self, step: Step[Summary]) -> None:
        """Refuse a step whose first task does not fit in the memory limit."""
        plan = self.plan(step)
        if first := list(islice(plan.tasks(), 1)):
            plan.most_at_once(first, self.scheduler.memory)

    def estimate(self, step: Step[Summary]) -> dict[str, Any]:
        """Return what a pass would take, without reading any rows."""
        plan, limit = self.plan(step), self.scheduler.memory
        tasks = plan.tasks()
        first = list(islice(tasks, WAVE_TASKS))
        at_once = memory = 0
        if first:
            budget = self._budget(plan, first)
            at_once, memory = budget.at_once, budget.used
        return {
            "n_samples": self.source.rows,
            "n_features": self.source.schema.width,
            "bytes": self.source.nbytes,
            "passes": 1,
            "tasks": len(first) + sum(1 for _ in tasks),
            "tasks_at_once": at_once,
            "memory": memory,
            "memory_limit": limit,
        }

    def decided(self, name: str, value: Decision) -> Decision:
        """Return `value`, which is plain JSON, or what an interrupted run decided in its place.

        A choice that depends on the resources goes through here, so that a rerun with other
        resources makes the same passes.
        """
        return self._checkpoint.decided(name, value) if self._checkpoint else value

    def has_begun(self, step: Step[Summary]) -> bool:
        """Tell whether the checkpoint holds some of this step as the next pass."""
        if self._checkpoint is None:
            return False
        return self._checkpoint.holds(self.passes + 1, step_key(step))

    def reduce(
        self, step: Step[Summary], usable: Callable[[Summary], bool] | None = None
    ) -> Summary:
        """Make one pass and return its summary. `usable` may reject what a checkpoint holds."""
        self.passes += 1
        plan = self.plan(step)
        label = step.label if self.passes == 1 else f"{step.label} (pass {self.passes})"
        reached, done = self._starting_point(plan, usable)
        if reached.parts:
            log.info("%s: resuming after %s", label, format_bytes(done))
        progress = Progress(
            label, total=self.source.nbytes, done=done, wanted=self.resources.progress
        )
        with closing(progress), reusing_large_buffers():
            try:
                total = self._finish_pass(plan, reached, progress)
            except InputError as error:
                # A change is the likelier cause of what looks like damage, unless the link is dead.
                if not isinstance(error.__cause__, ConnectionError):
                    self.source.provenance.check_unchanged()
                raise
        if not self._keeping:  # which checks once, after its last pass
            self._watched.check_unchanged()
        return step.fold(()) if total is None else total

    @contextmanager
    def _using(self, keeping: Keeping) -> Iterator[None]:
        """Make the passes in this block with `keeping`, and look for changes after the last."""
        outer, self._keeping = self._keeping, keeping
        try:
            yield
        finally:
            self._keeping = outer
        if outer is None:
            self._watched.check_unchanged()

    def _starting_point(
        self, plan: Plan[Summary], usable: Callable[[Summary], bool] | None
    ) -> tuple[Reached[Summary], int]:
        """Return how far an interrupted run got in this pass, and that many bytes."""
        if self._checkpoint is None:
            return Reached(), 0
        reached = self._checkpoint.load(self.passes, step_key(plan.step), plan.step.summary)
        if not reached.boundary:
            return Reached(), 0
        if usable and (so_far := reached.tree.total()) and not usable(so_far):
            return Reached(), 0
        try:
            return reached, plan.bytes_before(reached.boundary)
        except CannotResumeError:
            log.warning(
                "%s cannot be cut where the last run stopped, so the pass starts afresh.",
                self.source.name,
            )
            return Reached(), 0

    def _finish_pass(
        self, plan: Plan[Summary], reached: Reached[Summary], progress: Progress
    ) -> Summary | None:
        """Run the tasks that lie past `reached`, and return the total of the whole pass."""
        tasks = plan.tasks(boundary=reached.boundary, first_number=reached.parts)
        waves = Waves(plan, tasks, self.scheduler, checkpointed=self._checkpoint is not None)
        while wave := waves.take():
            tree = reached.tree
            if waves.exhausted and not tree.leaves and not self._checkpoint:
                self._watch_only_unproved(wave)
                # The whole pass is one wave, so the workers can do the last merges too.
                return self._compute(plan, wave, progress, first=0, joined=True)[0]
            results = self._compute(plan, wave, progress, first=tree.leaves, joined=False)
            for span in subtrees(tree.leaves, tree.leaves + len(wave)):
                tree = tree.push(results.pop(0), len(span))
            reached = Reached(
                boundary=reached.boundary + sum(part.extent for task in wave for part in task),
                parts=reached.parts + sum(map(len, wave)),
                tree=tree,
            )
            del wave  # it may hold rows, which must go before the next wave is read
            if self._checkpoint:
                with waves.saving():
                    self._checkpoint.save(self.passes, step_key(plan.step), reached)
        return reached.tree.total()

    def _watch_only_unproved(self, tasks: Sequence[Task]) -> None:
        """Given all the first pass's tasks, stop watching what a store's replies vouch for."""
        provenance = self.source.provenance
        if self.passes == 1 and provenance.remote and provenance.complete:
            fetched = (part.wanted() for task in tasks for part in task)
            self._watched = replace(provenance, files=unproved(provenance.files, fetched))

    def _compute(
        self,
        plan: Plan[Summary],
        tasks: Sequence[Task],
        progress: Progress,
        *,
        first: int,
        joined: bool,
    ) -> list[Summary]:
        """Run one wave. Return a summary for each whole subtree, or their total if `joined`."""

        def count_finished(task: Task) -> None:
            progress.advance(sum(part.nbytes for part in task))

        budget = self._budget(plan, tasks)
        work = Work(
            label=plan.step.label,
            fold=plan.step.fold,
            shared_bytes=plan.step.shared_bytes,
            tasks=tasks,
            first=first,
            stretch_length=self._stretch_length(plan, len(tasks), budget),
            at_once=budget.at_once,
            allowance=Allowance(
                fetch_room=budget.fetch_room,
                cores=self._cores_for_each(tasks),
                keeps_downloads=bool(self._keeping and self._keeping.downloads),
            ),
            stores=self._keeping.stores if self._keeping else (),
        )
        on_finished = count_finished if progress.shown else None
        return self.scheduler.run(work, self.source.graph, on_finished, joined)

    def _stretch_length(self, plan: Plan[Any], task_count: int, budget: Budget) -> int:
        """Return how many tasks one thread does in turn."""
        if self.source.graph:
            return 1
        # A stretch lets bytes be fetched across tasks.
        if self.scheduler.local:
            slots, is_wanted = budget.at_once, bool(budget.fetch_room)
        else:
            # It also keeps a worker with the blocks that it holds, and shares a few tasks evenly,
            # where Dask may give five to one worker and three to the other.
            slots = self.scheduler.slots
            is_wanted = bool(budget.fetch_room or self._keeping) or plan.is_brief(slots)
        return budget.stretch_length(plan, task_count, slots) if is_wanted else 1

    def _cores_for_each(self, tasks: Sequence[Task]) -> int:
        """Return the cores that each task may use, where they are too few to fill the cores."""
        if self.source.graph or sum(part.nbytes for part in tasks[0]) < _WORTH_MORE_CORES_BYTES:
            return 1
        scheduler = self.scheduler
        return max(min(scheduler.slots // len(tasks), scheduler.threads_in_a_process), 1)

    def _budget(self, plan: Plan[Any], tasks: Sequence[Task]) -> Budget:
        """Share out the memory that kept blocks leave."""
        scheduler = self.scheduler
        limit = scheduler.memory
        if self._keeping:
            limit = max(
                limit - self._keeping.plan.bytes_per_process, min(plan.memory(tasks, 1), limit)
            )
        # One task needs no count of the cores, which takes longer than a small fit.
        slots = scheduler.threads_in_a_process if len(tasks) > 1 or self.source.graph else 1
        return Budget.of(plan, tasks, limit=limit, slots=slots)
