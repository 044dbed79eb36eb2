"""The hidden folder beside a target, in which its pieces wait until all are written.

.NAME.partial/
    lock                        held by the run: in a store, as a lease
    previous                    on a disk: the old output, while the new one takes its place
    publishing                  the journal, while the target is changed file by file
    RUN/pieces/ATTEMPT/.../N    what the workers write
    RUN/finished/ATTEMPT/N      what the client makes of that
    RUN/result                  on a disk: the new folder, while it is put together
"""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from streampca.errors import OutputError
from streampca.fs.atomic import DRAFT_NAME
from streampca.fs.failures import explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.locks import locked
from streampca.fs.outputs.journal import Journal, staging_folder
from streampca.fs.outputs.lease import Lease, leased
from streampca.fs.outputs.ownership import (
    MARKERS,
    Sizes,
    files_in,
    named_like_ours,
    remove_empty_folders,
    remove_files,
    vouched_for,
)

_RUN = "[0-9a-f]{32}"
_SCRATCH = re.compile(rf"{_RUN}/((pieces|finished)/(.*/)?\d+|result|(.*/)?{DRAFT_NAME})")
_JOURNAL_DRAFT = re.compile(rf"(?=\.publishing\.){DRAFT_NAME}")
_OUTPUT_FOLDER = re.compile(rf"(previous|{_RUN}/result)/")


@dataclass(frozen=True, kw_only=True)
class Staging:
    """Where one run builds its target."""

    target: Location  # with its links followed
    folder: Location
    # Each run has a folder of its own: tasks of a killed client may still be writing on a cluster.
    run: str
    has_journal: bool = False  # whether an earlier run's publishing was cut short
    lease: Lease | None = None  # in a store

    @property
    def work(self) -> Location:
        """The folder of this run."""
        return self.folder / self.run

    @property
    def previous(self) -> Location:
        """Where the old output waits while a new folder takes its place."""
        return self.folder / "previous"

    def check_lease(self) -> None:
        """Refuse to go on if this run stood still so long that another took its lease."""
        if self.lease:
            self.lease.check()

    def restore_previous(self) -> None:
        """Put back an old output that was moved aside for a new one that never came."""
        if self.target.local and self.previous.exists() and not os.path.lexists(self.target.path):
            os.rename(self.previous.path, self.target.path)

    def clear(self, *, files: Sizes, keep_pieces: bool) -> None:
        """Remove streampca's `files`, but not those that an unfinished publishing still needs."""
        ours = {name for name in files if _SCRATCH.fullmatch(name) or name == "previous"}
        ours.update(filter(_JOURNAL_DRAFT.fullmatch, files))
        for prefix in {found[0] for found in map(_OUTPUT_FOLDER.match, files) if found}:
            inside = {
                name.removeprefix(prefix): size
                for name, size in files.items()
                if name.startswith(prefix)
            }
            names = vouched_for(self.folder / prefix.rstrip("/"), inside)
            if prefix != "previous/":  # streampca 0.2.0 wrote the marker of a result last
                names |= named_like_ours(inside)
            ours |= {prefix + name for name in names}
        if keep_pieces:
            ours = {name for name in ours if not name.startswith(f"{self.run}/pieces/")}
        if "publishing" in files and (journal := Journal.read(self.target)):
            ours -= set(journal.staged.values())
        # What a kill leaves must still be shown to be ours. So a marker that lists the files goes
        # after them, and an empty one before them.
        markers = {name: 1 if files[name] else -1 for name in ours if name.endswith(MARKERS)}
        remove_files(self.folder, sorted(ours, key=lambda name: markers.get(name, 0)))
        remove_empty_folders(self.folder)


@contextmanager
def staged(target: Location, resume_key: str | None) -> Iterator[Staging]:
    """Give the block a staging folder, keep other runs out of it, and clear it afterwards.

    With `resume_key`, the pieces of a failed run stay there for the next run with that key.
    """
    staging = Staging(
        target=target.real, folder=staging_folder(target), run=resume_key or uuid.uuid4().hex
    )
    with ExitStack() as stack:
        with explain_write_errors(target):
            if target.local:
                stack.enter_context(_held(staging))
            else:
                lease = stack.enter_context(leased(staging.folder / "lock", target))
                staging = replace(staging, lease=lease)
            staging.restore_previous()
            left = files_in(staging.folder)
            staging.clear(files=left, keep_pieces=True)
        keep_pieces = resume_key is not None
        try:
            yield replace(staging, has_journal="publishing" in left)
            keep_pieces = False
        finally:
            with suppress(Exception):  # the next run clears what is left
                staging.restore_previous()
                # In a store, what has come from a run that took over may still be needed.
                files = {
                    name: size
                    for name, size in files_in(staging.folder).items()
                    if target.local or name in left or name.startswith((staging.run, "publishing"))
                }
                staging.clear(files=files, keep_pieces=keep_pieces)


@contextmanager
def _held(staging: Staging) -> Iterator[None]:
    """Make a local staging folder, keep other runs out, and remove it if it ends up empty."""
    folder, lock = staging.folder, staging.folder / "lock"
    if os.path.islink(folder.path):
        raise OutputError(f"{folder}: is a link, where streampca needs a folder. Move it away.")
    os.makedirs(folder.path, exist_ok=True)
    try:
        with locked(lock, f"{staging.target}: another run is writing it."):
            try:
                yield
            finally:
                with suppress(OSError):
                    if not os.path.getsize(lock.path):
                        lock.remove()
    finally:
        with suppress(OSError):
            os.rmdir(folder.path)
