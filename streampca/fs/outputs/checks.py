"""Refusing an output that would destroy something or cannot be written."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from glob import has_magic

from streampca.errors import OutputError, listed
from streampca.fs.digests import digest
from streampca.fs.failures import explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.outputs.journal import left_by_publishing, staging_folder
from streampca.fs.outputs.overlap import first_overlap
from streampca.fs.outputs.ownership import MARKERS, Sizes, files_in, vouched_for
from streampca.fs.pool import together


@dataclass(frozen=True, kw_only=True)
class Occupant:
    """What has an output's name at one moment."""

    is_file: bool
    is_folder: bool
    files: Sizes  # of the folder


def check_output(
    target: Location,
    inputs: Sequence[Location],
    overwrite: bool | Callable[[], bool],
    folder: bool = True,
) -> Occupant:
    """Refuse an output before any work is done, as `check_name` does, or if it is not writable."""
    _check_spelling(target)
    check_overlap(target, inputs)
    check = partial(check_name, target, (), overwrite=overwrite, folder=folder)
    with explain_write_errors(target):
        if target.local:
            occupant = check()
            _try_writing_on_disk(target.real)
        else:
            occupant, _ = together(check, partial(_try_writing_in_store, target))
        check_ours(target.real, occupant.files)
    return occupant


def check_overlap(target: Location, inputs: Sequence[Location]) -> None:
    """Refuse a name that is, holds or lies in an input. That takes no request."""
    with explain_write_errors(target):
        if inputs and (place := first_overlap([target, staging_folder(target)], inputs)):
            raise OutputError(f"{target}: overlaps the input {place}. Write somewhere else.")


def check_name(
    target: Location,
    inputs: Sequence[Location],
    *,
    overwrite: bool | Callable[[], bool],
    folder: bool,
) -> Occupant:
    """Refuse a name that is an input's or may not be taken over. Without `folder` it is a file's.

    A function for `overwrite` is asked only about a file that is there. Whose the files in a folder
    are is left to `check_ours`.
    """
    _check_spelling(target)
    with explain_write_errors(target):
        occupant = occupant_of(target.real, listed=folder)
        if occupant.is_folder and not folder:
            raise OutputError(f"{target}: is a folder. Give the name of a file.")
        check_overlap(target, inputs)
        if target.local:
            _check_renamable(target.real)
        if callable(overwrite):
            overwrite = occupant.is_file and overwrite()
        if not overwrite and _is_an_output(target.real, occupant):
            raise exists_already(target)
    return occupant


def occupant_of(target: Location, *, listed: bool = True) -> Occupant:
    """Look at what has a name. Without `listed`, a folder's files are left out."""
    if listed and not target.local:
        found = target.store.look(target.path)
        files = {name: size for name, size, _ in found.below or ()}
        return Occupant(is_file=bool(found.file), is_folder=found.below is not None, files=files)
    calls = target.is_file, target.is_folder
    is_file, is_folder = [call() for call in calls] if target.local else together(*calls)
    files = files_in(target) if is_folder and listed else {}
    return Occupant(is_file=is_file, is_folder=is_folder, files=files)


def check_ours(folder: Location, files: Sizes) -> None:
    """Refuse to replace a folder if any of its files is not streampca's."""
    foreign = files.keys() - vouched_for(folder, files)
    if foreign:
        foreign -= left_by_publishing(folder, files)
    if foreign:
        raise OutputError(
            f"{folder}: holds files that streampca did not write or that were changed since "
            f"({listed(sorted(foreign), 3)}), so it is not replaced. Move them away, "
            "or choose another name."
        )


def exists_already(target: Location) -> OutputError:
    """Return the error for a name that is taken."""
    return OutputError(
        f"{target}: exists already. Replace it with --overwrite (overwrite=True), "
        "or choose another name."
    )


def _check_spelling(target: Location) -> None:
    if target.protocol == "http":
        raise OutputError(f"{target}: a web server cannot be written to. Give a path, or a store.")
    if not target.local and has_magic(target.path):
        # Readers would take it for a pattern.
        raise OutputError(f"{target}: a name in an object store may not hold *, ? or [. Rename it.")


def _is_an_output(target: Location, occupant: Occupant) -> bool:
    """Tell an existing file or folder from an empty or half-published one."""
    files = occupant.files
    if occupant.is_file or any(marker in files for marker in MARKERS):
        return True
    return bool(files) and bool(files.keys() - left_by_publishing(target, files))


def _check_renamable(target: Location) -> None:
    """Refuse what a finished output cannot, or must not, take the place of."""
    path = target.path
    if os.path.ismount(path) and os.path.isdir(path):
        raise OutputError(f"{target}: is where a disk is mounted. Choose a name inside it.")
    if os.path.lexists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise OutputError(
            f"{target}: is a pipe, a device or a loop of links. Give the name of a file."
        )


def _try_writing_in_store(target: Location) -> None:
    probe = target.parent / _probe_name(target)
    probe.write_bytes(b"")
    probe.remove()


def _try_writing_on_disk(target: Location) -> None:
    above = target.parent
    while not above.exists() and above.parent.path != above.path:
        above = above.parent
    probe = above / _probe_name(target)
    with suppress(FileExistsError):  # then removing it shows as much
        os.mkdir(probe.path)
    with suppress(FileNotFoundError):  # another run is trying too
        os.rmdir(probe.path)


def _probe_name(target: Location) -> str:
    """Return the same name in every run, so that a rerun removes what a killed one left."""
    return f".streampca-{digest(target.name)}.tmp"
