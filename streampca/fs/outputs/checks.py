"""Refusing an output that would destroy something or cannot be written."""

import os
import uuid
from collections.abc import Sequence
from glob import has_magic

from streampca.errors import OutputError, listed
from streampca.fs.failures import explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.outputs.journal import left_by_publishing, staging_folder
from streampca.fs.outputs.overlap import first_overlap
from streampca.fs.outputs.ownership import MARKERS, files_in, vouched_for


def check_output(
    target: Location, inputs: Sequence[Location], overwrite: bool, folder: bool = True
) -> None:
    """Refuse an output before any work is done. Without `folder` it must be one file."""
    if not target.local and has_magic(target.path):
        # fsspec would take it for a pattern, and remove whatever matches.
        raise OutputError(f"{target}: a name in an object store may not hold *, ? or [. Rename it.")
    is_taken = check_name(target, inputs, overwrite=overwrite, folder=folder)
    with explain_write_errors(target):
        if is_taken and folder:
            own_files(target.real)
        _try_writing_beside(target.real)


def check_name(
    target: Location, inputs: Sequence[Location], *, overwrite: bool, folder: bool
) -> bool:
    """Refuse a name that is an input's or may not be taken over. Tell whether it is in use.

    Whose the files in a folder are is left to `own_files`.
    """
    with explain_write_errors(target):
        is_taken = target.exists()
        if is_taken and not folder and target.is_folder():
            raise OutputError(f"{target}: is a folder. Give the name of a file.")
        if place := first_overlap([target, staging_folder(target)], inputs):
            raise OutputError(f"{target}: overlaps the input {place}. Write somewhere else.")
        if target.local:
            _check_renamable(target.real)
        if is_taken and not overwrite and _holds_an_output(target.real):
            raise exists_already(target)
    return is_taken


def own_files(folder: Location) -> dict[str, int]:
    """Return the files of a folder that is to be replaced. Refuse if any is not streampca's."""
    files = files_in(folder)
    foreign = files.keys() - vouched_for(folder, files)
    if foreign:
        foreign -= left_by_publishing(folder, files)
    if foreign:
        raise OutputError(
            f"{folder}: holds files that streampca did not write or that were changed since "
            f"({listed(sorted(foreign), 3)}), so it is not replaced. Move them away, "
            "or choose another name."
        )
    return files


def exists_already(target: Location) -> OutputError:
    """Return the error for a name that is taken."""
    return OutputError(
        f"{target}: exists already. Replace it with --overwrite (overwrite=True), "
        "or choose another name."
    )


def _holds_an_output(target: Location) -> bool:
    """Tell an existing file or folder from an empty or half-published one."""
    if target.fs.isfile(target.path):
        return True
    files = files_in(target)
    is_marked = any(marker in files for marker in MARKERS)
    return is_marked or bool(files.keys() - left_by_publishing(target, files))


def _check_renamable(target: Location) -> None:
    """Refuse what a finished output cannot, or must not, take the place of."""
    path = target.path
    if os.path.ismount(path) and os.path.isdir(path):
        raise OutputError(f"{target}: is where a disk is mounted. Choose a name inside it.")
    if os.path.lexists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise OutputError(
            f"{target}: is a pipe, a device or a loop of links. Give the name of a file."
        )


def _try_writing_beside(target: Location) -> None:
    name = f".streampca-{uuid.uuid4().hex}.tmp"
    above = target.parent
    if not target.local:
        target.fs.pipe_file((above / name).path, b"")
        (above / name).remove()
        return
    while not above.exists() and above.parent.path != above.path:
        above = above.parent
    os.mkdir((above / name).path)
    os.rmdir((above / name).path)
