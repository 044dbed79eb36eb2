"""Parts that are read once and then served from a BlockStore."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from tempfile import gettempdir
from typing import Any

from streampca.data.memory.block_store import BlockStore
from streampca.data.source import IN_THIS_PROCESS, Block, Part, PartSizing, Source, rows_of
from streampca.errors import MemoryLimitError
from streampca.fs.fetch.wanted import Wanted

# Turns a block into the form in which a solver wants it kept. The result owns its memory.
Compact = Callable[[Block], Block]

# A part is a recipe that travels, so it finds the store of whichever process reads it.
_store: ContextVar[BlockStore | None] = ContextVar("block_store", default=None)


@contextmanager
def keeping_in(store: BlockStore | None) -> Iterator[None]:
    """Make `store` serve the kept parts that this thread reads in the block."""
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)


def kept(part: Part, key: Hashable, compact: Compact | None = None) -> Part:
    """Return a part that keeps its blocks under `key`, wherever it is read with a store."""
    return replace(
        part,
        read=partial(_read_once, key, compact, part.read),
        wanted=partial(_wanted_unless_kept, key, part.wanted),
    )


def keep_downloads_only_if(is_worthwhile: Callable[[], bool]) -> None:
    """Settle whether this process goes on keeping downloads, unless another task has."""
    if (store := _store.get()) is not None:
        store.downloads.stop_unless(is_worthwhile)


def copied_to_scratch(source: Source, store: BlockStore, sizing: PartSizing) -> Source:
    """Read a source that can be read only once into `store`, and return one that reads that."""
    parts = []
    for key, part in enumerate(source.parts(sizing)):
        for _ in store.record(key, part.read(), copy=True):
            pass
        if key not in store:
            raise MemoryLimitError(
                f"{source.name}: must be read several times for this fit, but could not be kept in "
                f"{gettempdir()} ({store.scratch_error}). Set TMPDIR to a folder with room for "
                "all of it, or store the data and pass its path."
            )
        parts.append(replace(part, read=partial(store.replay, key)))
    return replace(
        source,
        capabilities=IN_THIS_PROCESS,
        rows=rows_of(parts),
        nbytes=sum(part.nbytes for part in parts),
        parts=lambda sizing: iter(parts),
    )


def _read_once(
    key: Hashable, compact: Compact | None, read: Callable[..., Iterator[Block]], *chunks: Any
) -> Iterator[Block]:
    """Replay a part's blocks from this thread's store, or else read them and keep them there."""
    store = _store.get()
    if store is not None and key in store:
        return store.replay(key)
    blocks = map(compact, read(*chunks)) if compact else read(*chunks)
    return blocks if store is None else store.record(key, blocks, copy=compact is None)


def _wanted_unless_kept(key: Hashable, wanted: Callable[[], Sequence[Wanted]]) -> Sequence[Wanted]:
    store = _store.get()
    return () if store is not None and key in store else wanted()
