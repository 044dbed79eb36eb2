"""Putting a finished result in the place of its target."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any, Self, cast

from streampca.errors import OutputError
from streampca.fs.atomic import move_file
from streampca.fs.locations import Location
from streampca.fs.outputs.checks import check_name, check_ours, exists_already, occupant_of
from streampca.fs.outputs.file import OutputFile
from streampca.fs.outputs.in_place import SINGLE, copy_into_place
from streampca.fs.outputs.journal import Journal, journal_file
from streampca.fs.outputs.ownership import (
    FOLDER_MARKER,
    MARKERS,
    Sizes,
    files_in,
    remove_empty_folders,
)
from streampca.fs.outputs.staging import Staging
from streampca.fs.outputs.writers import BackgroundWrites, spooled
from streampca.fs.pool import at_once


class Result:
    """The files of an output, gathered in memory or in its staging folder, and published together.

    As a context manager, it lets no write go on after a failure.
    """

    def __init__(
        self,
        staging: Staging,
        *,
        inputs: Sequence[Location],
        overwrite: bool,
        replaces_folder: bool = False,
        room: int = 0,
    ) -> None:
        """`room` is the memory for files that wait to be sent to a store."""
        self._staging, self._inputs, self._overwrite = staging, inputs, overwrite
        self._replaces_folder = replaces_folder
        self._finished = staging.work / f"finished/{uuid.uuid4().hex}"
        self._writes = BackgroundWrites(room // 2)
        self._room = 0 if staging.target.local else room // 2
        self._sizes: dict[str, int] = {}
        self._staged: dict[str, Location] = {}
        self._held: dict[str, bytes] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._writes.__exit__(*error)

    @contextmanager
    def create(self, name: str = SINGLE) -> Iterator[IO[bytes]]:
        """Write a file of the result's folder, or with no name the result's only file."""
        target = self._staging.target
        if name == SINGLE and not target.local and not self._replaces_folder:
            # An upload is all or nothing already, and unlike a copy it can be conditional.
            file = OutputFile(location=target, overwrite=self._overwrite, inputs=self._inputs)
            with file.create() as out:
                yield out
                self._staging.check_lease()
            return
        staged = self._finished / str(len(self._sizes))
        with spooled(self._room, self._writes.create(staged, durable=True)) as spool:
            yield cast(IO[bytes], spool)
        held = spool.held
        self._room -= len(held or b"")
        self.adopt(name, staged if held is None else held, spool.tell())

    @contextmanager
    def create_by_path(self) -> Iterator[str]:
        """Give a local path at which a library, which may seek, writes the result's only file."""
        if not self._staging.target.local:
            with tempfile.TemporaryDirectory() as folder:
                path = os.path.join(folder, "result")
                yield path
                with open(path, "rb") as file, self.create() as out:
                    shutil.copyfileobj(file, out)
            return
        staged = self._finished / "0"
        os.makedirs(self._finished.path, exist_ok=True)
        yield staged.path
        with open(staged.path, "rb+") as file:
            os.fsync(file.fileno())
        self.adopt(SINGLE, staged, os.path.getsize(staged.path))

    def adopt(self, name: str, content: Location | bytes, size: int) -> None:
        """Make a staged piece, or one in memory, a file of the result's folder as it is."""
        self._sizes[name] = size
        if isinstance(content, Location):
            self._staged[name] = content
        else:
            self._held[name] = content

    def publish(self, *, job_key: str | None, summary: dict[str, Any]) -> None:
        """Check the target once more, and replace it.

        If that is cut short in a store, `finish_publishing` with this key returns the summary.
        """
        staging, target = self._staging, self._staging.target
        if not self._sizes:  # it was uploaded straight to the target
            if staging.has_journal:
                journal_file(target).remove()
            return
        if self._sizes.keys().isdisjoint({SINGLE, *MARKERS}):  # so its files have sealed names
            self.adopt(FOLDER_MARKER, b"", 0)
        # No old output goes before all of the new one is safe. Nor is half a staged one made again.
        if target.local or self._replaces_folder or self._staged:
            self._stage_held()
        self._writes.wait()
        old = check_name(target, self._inputs, overwrite=self._overwrite, folder=True)
        check_ours(target, old.files)
        if target.local:
            _rename_into_place(staging, self._staged, overwrite=self._overwrite)
            return
        if old.is_file or old.files:
            self._stage_held()
        journal = replace(self._journal(old.files), job_key=job_key, summary=summary)
        copy_into_place(staging, journal, held=self._held, kept={}, replaces_file=old.is_file)

    def publish_beside(self, kept: Sizes) -> None:
        """Make the target a folder of these files and of the `kept` ones that it has already.

        All must have sealed names. The folder needs no `overwrite`, but a file in its place does.
        """
        staging, target = self._staging, self._staging.target
        self.adopt(FOLDER_MARKER, b"", 0)
        old = check_name(target, self._inputs, overwrite=True, folder=True)
        check_ours(target, old.files)
        if old.is_file and not self._overwrite:
            raise exists_already(target)
        if not kept.items() <= old.files.items():
            raise OutputError(f"{target}: another run has changed it meanwhile. Run this again.")
        if (
            old.files == {**kept, **self._sizes}
            and len(self._sizes) == 1
            and not staging.has_journal
        ):
            return
        self._stage_held()
        self._writes.wait()
        if target.local and not kept:
            _rename_into_place(staging, self._staged, overwrite=True)
            return
        going = {name: size for name, size in old.files.items() if name not in kept}
        journal = self._journal(going)
        copy_into_place(staging, journal, held={}, kept=kept, replaces_file=old.is_file)

    def _journal(self, old: Sizes) -> Journal:
        top = f"{self._staging.folder.path}/"
        staged = {name: file.path.removeprefix(top) for name, file in self._staged.items()}
        return Journal(old=old, new=self._sizes, staged=staged, job_key=None, summary={})

    def _stage_held(self) -> None:
        numbers = {name: number for number, name in enumerate(self._sizes)}
        places = {name: self._finished / str(numbers[name]) for name in self._held}
        at_once(lambda name: places[name].write_bytes(self._held[name]), places)
        self._staged |= places
        self._held = {}


def finish_publishing(
    staging: Staging, job_key: str | None, *, overwrite: bool
) -> dict[str, Any] | None:
    """Finish what an earlier run of the same job began to publish, and return its summary."""
    journal = Journal.read(staging.target) if job_key and staging.has_journal else None
    if journal is None or journal.job_key != job_key:
        return None
    staged = files_in(staging.folder)
    if any(staged.get(journal.staged.get(name, "")) != size for name, size in journal.new.items()):
        return None
    old = occupant_of(staging.target)
    check_ours(staging.target, old.files)
    if old.is_file and not overwrite:
        raise exists_already(staging.target)
    journal = replace(journal, old=old.files)
    copy_into_place(staging, journal, held={}, kept={}, replaces_file=old.is_file)
    return journal.summary


def _rename_into_place(staging: Staging, files: dict[str, Location], *, overwrite: bool) -> None:
    """Publish on a disk, where a rename is all or nothing."""
    target = staging.target
    result = files[SINGLE] if SINGLE in files else _assemble(staging.work / "result", files)
    if target.is_folder() and not files_in(target):
        remove_empty_folders(target)
    if overwrite and target.exists() and (target.is_folder() or result.is_folder()):
        # Only a file can replace a file in one step. Otherwise the old output is moved aside.
        os.rename(target.path, staging.previous.path)
        # Nothing can be added to it any more, so this look is final. A refusal puts it back.
        check_ours(replace(staging.previous, shown=target.shown), files_in(staging.previous))
    if result.is_folder():
        os.rename(result.path, target.path)  # which fails on a file, or a folder that holds any
    else:
        move_file(result.path, target.path, replace=overwrite)
    if staging.has_journal:
        journal_file(target).remove()


def _assemble(folder: Location, files: dict[str, Location]) -> Location:
    """Move local files into a folder. The marker is first, as it shows the others to be ours."""
    for name in sorted(files, key=lambda name: name not in MARKERS):
        file = folder / name
        os.makedirs(file.parent.path, exist_ok=True)
        os.rename(files[name].path, file.path)
    return folder
