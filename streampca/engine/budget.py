"""Sharing one process's memory among running tasks, bytes fetched ahead and kept blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from streampca.engine.plan import Plan, Task
from streampca.fs.fetch.ahead import AMPLE_ROOM

# Covers a tenth of a second, the life of a request, at the speed that one core decodes.
_USUAL_FETCH_ROOM = 64 << 20
# Where memory is plenty, what one process holds or awaits, however few its threads. A reply
# stays until it is decoded, so this keeps some thirty requests under way.
_MOST_FETCH_ROOM_IN_PROCESS = 384 << 20
# Less would make requests too short to repay their delay.
_LEAST_FETCH_ROOM = 1 << 20
# A reply leaves a hole in the heap, and some clients hold it twice while they join its pieces.
_COPIES_OF_A_REPLY = 2
# Fewer tasks run at once if that leaves this share of the limit for fetching.
_FETCH_SHARE = 0.25
# Each stretch begins by waiting for its first bytes. After this many, that hardly counts.
_STRETCH_BYTES = 2 << 30


@dataclass(frozen=True, kw_only=True)
class Budget:
    """How a wave uses the memory of one process."""

    at_once: int
    fetch_room: int  # for each running stretch
    used: int
    spare: int  # what is left for kept blocks, or for the summaries that a stretch holds

    @classmethod
    def of(cls, plan: Plan[Any], tasks: Sequence[Task], *, limit: int, slots: int) -> "Budget":
        """Run as many tasks as fit and have a thread. Refuse if not even one fits."""
        most = min(plan.most_at_once(tasks, limit), slots)
        if not plan.source.graph:  # whose own tasks can use the other threads
            most = min(most, len(tasks))
        at_once, fetch_room = most, 0
        if plan.source.provenance.remote:
            wanted = min(most * _COPIES_OF_A_REPLY * _USUAL_FETCH_ROOM, _FETCH_SHARE * limit)
            while at_once > 1 and plan.memory(tasks, at_once) + wanted > limit:
                at_once -= 1
            left = limit - plan.memory(tasks, at_once)
            share = left // at_once // _COPIES_OF_A_REPLY
            fetch_room = max(min(share, _USUAL_FETCH_ROOM), _LEAST_FETCH_ROOM)
            if share >= 2 * AMPLE_ROOM:  # longer requests then have slack for the holes they leave
                in_process = min(
                    _MOST_FETCH_ROOM_IN_PROCESS, int(_FETCH_SHARE * left) // _COPIES_OF_A_REPLY
                )
                fetch_room = max(AMPLE_ROOM, in_process // at_once)
        used = min(plan.memory(tasks, at_once) + at_once * _COPIES_OF_A_REPLY * fetch_room, limit)
        return cls(at_once=at_once, fetch_room=fetch_room, used=used, spare=limit - used)

    def stretch_length(self, plan: Plan[Any], task_count: int, slots: int) -> int:
        """Return the most tasks that one thread can take together while all threads stay busy."""
        length = 1 << (max(task_count // slots, 1).bit_length() - 1)
        if task_count % (length * slots):  # shorter ones share the remainder more evenly
            length = max(length // 4, 1)
        while length > 1:
            # A stretch holds one summary for each level of its subtree. The plan counts one's.
            held = (self.at_once - 1) * (length.bit_length() - 1) * plan.step.summary_bytes
            if held <= self.spare + self.fetch_room and length * plan.task_bytes <= _STRETCH_BYTES:
                break
            length //= 2
        return length
