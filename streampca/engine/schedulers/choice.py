"""What a scheduler is, and which one a source gets."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol

from streampca.data.provenance import Provenance
from streampca.data.source import Source
from streampca.engine.resources import Resources
from streampca.engine.schedulers.cluster import Cluster
from streampca.engine.schedulers.threads import OnFinished, Threads
from streampca.engine.stretches import Work


class Scheduler(Protocol):
    """Where tasks run."""

    local: bool  # whether that is in this process

    @property
    def slots(self) -> int:
        """How many tasks can run at the same time."""

    @property
    def memory(self) -> int:
        """The memory limit of each process that runs tasks."""

    def check_sees(self, provenance: Provenance) -> None:
        """Refuse a source that the tasks could not read."""

    @property
    def threads_in_a_process(self) -> int:
        """The most tasks that any one process can run at the same time."""

    @property
    def processes(self) -> int:
        """How many processes run tasks."""

    def stores(self, memory_bytes: int, use_scratch: bool) -> AbstractContextManager[list[Any]]:
        """Provide a BlockStore in each of those processes, for the length of the block."""

    def run(
        self, work: Work, inputs: Mapping[Any, Any], on_finished: OnFinished | None, joined: bool
    ) -> list[Any]:
        """Return a summary for each root of the wave, or if `joined` their total.

        `inputs` is the graph that computes what the parts need. No task outlives an error.
        """


def choose_scheduler(source: Source, resources: Resources) -> Scheduler:
    """Return the active client's cluster if the source can travel to it, else threads."""
    distributed = sys.modules.get("distributed")
    # A task that waited for other tasks could wait for its own thread.
    if distributed and source.capabilities.travels and not _inside_task(distributed):
        with suppress(ValueError):  # there is no client
            return Cluster(distributed.default_client(), resources)
    return Threads(resources)


def _inside_task(distributed: Any) -> bool:
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True
