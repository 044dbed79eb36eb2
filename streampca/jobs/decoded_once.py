"""Carrying decoded blocks from the pass of one Run to that of the next, on scratch disk."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from streampca.data.memory.block_store import BlockStore
from streampca.data.source import Block, Part, PartSizing, Source
from streampca.engine.run import Run
from streampca.fs.fetch.wanted import Wanted


def gains_by_scratch(run: Run) -> bool:
    """Tell whether the run's source is dear to read again, and its blocks can be kept here.

    A pass that resumes from a checkpoint must be free to cut the source anew.
    """
    source = run.source
    is_dear = source.provenance.remote or source.slow_to_decode
    stays_here = run.scheduler.local and source.capabilities.rereadable and not source.graph
    return is_dear and stays_here and run.resources.checkpoint is None


def cut_for_good(source: Source, sizing: PartSizing) -> Source:
    """Return the source with the parts that `decoded_once` gives it, but keep nothing."""

    def parts(asked: PartSizing) -> Iterator[Part]:
        return source.parts(replace(sizing, boundary=asked.boundary))

    return replace(source, parts=parts)


@contextmanager
def decoded_once(source: Source, sizing: PartSizing) -> Iterator[Source]:
    """Give the source, cut for good. A part is read a second time only if the disk is full."""
    with closing(BlockStore(memory_bytes=0, use_scratch=True)) as store:
        parts = [
            replace(
                part,
                read=partial(_read, store, number, part),
                wanted=partial(_wanted, store, number, part),
            )
            for number, part in enumerate(source.parts(sizing))
        ]
        yield replace(source, parts=lambda sizing: iter(parts))


def _read(store: BlockStore, number: int, part: Part) -> Iterator[Block]:
    if number in store:
        return store.replay(number)
    # Kept columns would stay in memory, and no fit looks at them.
    return store.record(number, (replace(block, keep=None) for block in part.read()), copy=True)


def _wanted(store: BlockStore, number: int, part: Part) -> Sequence[Wanted]:
    return () if number in store else part.wanted()
