"""Putting a finished result in the place of its target."""

import os
import uuid
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import IO, Any

from streampca.errors import listed
from streampca.fs.atomic import move_file
from streampca.fs.locations import Location
from streampca.fs.outputs.checks import check_name, exists_already, own_files
from streampca.fs.outputs.file import OutputFile
from streampca.fs.outputs.journal import Journal, journal_file
from streampca.fs.outputs.ownership import (
    FOLDER_MARKER,
    MARKERS,
    ZARR_MARKER,
    files_in,
    folder_marker,
    remove_empty_folders,
    remove_files,
)
from streampca.fs.outputs.staging import Staging

# The name of a result that is one file, and not a folder of them.
_SINGLE = ""


class Result:
    """The files of an output, gathered in its staging folder and then published together."""

    def __init__(self, staging: Staging, *, inputs: Sequence[Location], overwrite: bool) -> None:
        self._staging, self._inputs, self._overwrite = staging, inputs, overwrite
        self._finished = staging.work / f"finished/{uuid.uuid4().hex}"
        self._files: dict[str, Location] = {}

    def create(self, name: str = _SINGLE) -> AbstractContextManager[IO[bytes]]:
        """Write a file of the result's folder, or with no name the result's only file."""
        target = self._staging.target
        if name == _SINGLE and not target.local and not target.is_folder():
            # An upload is all or nothing already, and unlike a copy it can be conditional.
            file = OutputFile(location=target, overwrite=self._overwrite, inputs=self._inputs)
            return file.create()
        self._files[name] = self._finished / str(len(self._files))
        return self._files[name].create()

    def adopt(self, name: str, piece: Location) -> None:
        """Make a staged piece, as it is, a file of the result's folder."""
        self._files[name] = piece

    def publish(self, *, job_key: str | None, summary: dict[str, Any]) -> None:
        """Check the target once more, and replace it.

        If that is cut short in a store, `finish_publishing` with this key returns the summary.
        """
        if not self._files:  # it was uploaded straight to the target
            journal_file(self._staging.target).remove()
            return
        if self._files.keys().isdisjoint({_SINGLE, ZARR_MARKER}):
            marker = folder_marker(self._sizes())
            with self.create(FOLDER_MARKER) as file:
                file.write(marker)
        target = self._staging.target
        is_taken = check_name(target, self._inputs, overwrite=self._overwrite, folder=True)
        old = own_files(target) if is_taken else {}
        if target.local:
            _rename_into_place(self._staging, self._files, overwrite=self._overwrite)
            return
        journal = Journal(
            old=old,
            new=self._sizes(),
            staged={name: self._within_staging(file) for name, file in self._files.items()},
            job_key=job_key,
            summary=summary,
        )
        journal.write(target)
        _copy_into_place(self._staging, journal, overwrite=self._overwrite)

    def _sizes(self) -> dict[str, int]:
        staged = files_in(self._staging.folder)
        return {name: staged[self._within_staging(file)] for name, file in self._files.items()}

    def _within_staging(self, file: Location) -> str:
        return file.path.removeprefix(f"{self._staging.folder.path}/")


def finish_publishing(
    staging: Staging, job_key: str | None, *, overwrite: bool
) -> dict[str, Any] | None:
    """Finish what an earlier run of the same job began to publish, and return its summary."""
    journal = Journal.read(staging.target) if job_key else None
    if journal is None or journal.job_key != job_key:
        return None
    staged = files_in(staging.folder)
    if any(staged.get(journal.staged[name]) != size for name, size in journal.new.items()):
        return None
    still_there = own_files(staging.target)
    _copy_into_place(staging, replace(journal, old=still_there), overwrite=overwrite)
    return journal.summary


def _rename_into_place(staging: Staging, files: dict[str, Location], *, overwrite: bool) -> None:
    """Publish on a disk, where a rename is all or nothing."""
    target = staging.target
    result = files[_SINGLE] if _SINGLE in files else _assemble(staging.work / "result", files)
    if target.is_folder() and not files_in(target):
        remove_empty_folders(target)
    if overwrite and target.exists() and (target.is_folder() or result.is_folder()):
        # Only a file can replace a file in one step. Otherwise the old output is moved aside.
        os.rename(target.path, staging.previous.path)
        # Nothing can be added to it any more, so this look is final. A refusal puts it back.
        own_files(replace(staging.previous, shown=target.shown))
    if result.is_folder():
        os.rename(result.path, target.path)  # which fails on a file, or a folder that holds any
    else:
        move_file(result.path, target.path, replace=overwrite)


def _assemble(folder: Location, files: dict[str, Location]) -> Location:
    """Move local files into a folder. The marker is first, as it shows the others to be ours."""
    for name in sorted(files, key=lambda name: name not in MARKERS):
        file = folder / name
        os.makedirs(file.parent.path, exist_ok=True)
        os.rename(files[name].path, file.path)
    return folder


def _copy_into_place(staging: Staging, journal: Journal, *, overwrite: bool) -> None:
    """Publish in a store. The marker goes first and comes back last, so no reader sees a mix."""
    target, fs = staging.target, staging.target.fs
    remove_files(target, [name for name in journal.old if name in MARKERS])
    remove_files(target, [name for name in journal.old if name not in MARKERS])
    if fs.isfile(target.path):
        if not overwrite:
            raise exists_already(target)
        target.remove()
    staged = {name: (staging.folder / path).path for name, path in journal.staged.items()}
    if _SINGLE in staged:
        fs.cp_file(staged[_SINGLE], target.path)
    else:
        marker = ZARR_MARKER if ZARR_MARKER in staged else FOLDER_MARKER
        sizes = {name: size for name, size in journal.new.items() if name != marker}
        if sizes:
            fs.copy([staged[name] for name in sizes], [(target / name).path for name in sizes])
        if wrong := {name for name, _ in files_in(target).items() ^ sizes.items()}:
            raise FileExistsError(f"something else has written or removed {listed(sorted(wrong))}")
        fs.cp_file(staged[marker], (target / marker).path)
    journal_file(target).remove()
