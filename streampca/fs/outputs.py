"""All-or-nothing outputs: built in a hidden folder beside the target, then published."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO

from streampca.errors import OutputError
from streampca.fs.failures import explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.locks import locked

# A folder is published by its marker, written last, and is ours if the marker says so.
ZARR_MARKER, FOLDER_MARKER = "zarr.json", "_SUCCESS"
SIGNATURE = {"written_by": "streampca"}


@dataclass(frozen=True, kw_only=True)
class OutputFile:
    """One file that the user asked for, and the terms on which it may be written."""

    location: Location
    overwrite: bool = False
    # Tells whether what is there already may be replaced even without `overwrite`.
    is_ours: Callable[[Location], bool] | None = None
    inputs: Sequence[Location] = ()

    def __str__(self) -> str:
        return str(self.location)

    def clear_of(self, inputs: Sequence[Location]) -> "OutputFile":
        """Return the same output, checked now and at publishing against these inputs too."""
        output = replace(self, inputs=inputs if not self.inputs else [*self.inputs, *inputs])
        output.check()
        return output

    def check(self) -> None:
        """Refuse an output that would destroy something or cannot be written."""
        replaceable = self.overwrite or bool(self.is_ours and self.is_ours(self.location))
        check_output(self.location, self.inputs, replaceable, folder=False)

    @contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        """Write the file all or nothing, and check again just before it appears."""
        with explain_write_errors(self), self.location.create() as file:
            yield file
            self.check()


def check_output(
    target: Location, inputs: Sequence[Location], overwrite: bool, folder: bool = True
) -> None:
    """Refuse, before any work, an output that would destroy something or cannot be written."""
    if not target.local and set(target.path) & set("*?["):
        # fsspec would take it for a pattern, and remove whatever matches.
        raise OutputError(f"{target}: a name in an object store may not hold *, ? or [. Rename it.")
    for place in inputs:
        if target.overlaps(place):
            raise OutputError(f"{target}: overlaps the input {place}. Write somewhere else.")
    with explain_write_errors(target):
        if not folder and target.is_folder():
            raise OutputError(f"{target}: is a folder. Give the name of a file.")
        if target.exists() and not _vacant(target):
            if not overwrite:
                raise OutputError(
                    f"{target}: exists already. Replace it with --overwrite (overwrite=True), "
                    "or choose another name."
                )
            if target.is_folder() and not _written_by_us(target):
                raise OutputError(
                    f"{target}: is a folder that streampca did not write, so it is not replaced. "
                    "Remove it yourself, or choose another name."
                )
        if target.local:
            above = os.path.dirname(target.path)
            while not os.path.exists(above):
                above = os.path.dirname(above)
            probe = os.path.join(above, f".streampca-{uuid.uuid4().hex}.tmp")
            os.mkdir(probe)
            os.rmdir(probe)
        else:
            marker = target.parent / f".streampca-{uuid.uuid4().hex}.tmp"
            target.fs.pipe_file(marker.path, b"")
            target.fs.rm_file(marker.path)


def _staging(target: Location) -> Location:
    return target.parent / f".{target.name}.partial"


def _vacant(target: Location) -> bool:
    """An empty folder, or in an object store one whose publishing was cut short."""
    if not target.is_folder():
        return False
    if target.local:
        return not target.children()
    return (_staging(target) / "publishing").exists() and not _written_by_us(target)


def _written_by_us(folder: Location) -> bool:
    for name in (ZARR_MARKER, FOLDER_MARKER):
        with (
            suppress(FileNotFoundError, ValueError, AttributeError),
            (folder / name).open() as file,
        ):
            marker = json.load(file)
            return bool(SIGNATURE.items() <= marker.get("attributes", marker).items())
    return False


@contextmanager
def staged(target: Location, resume_key: str | None) -> Iterator[Location]:
    """A folder to work in. Its entry "result" becomes the target if the block succeeds.

    With `resume_key`, the work of a failed run stays there for the next run with that key.
    """
    staging = _staging(target)
    # A folder for each run: tasks of a killed client may still be writing on a cluster.
    work = staging / (resume_key or uuid.uuid4().hex)
    with ExitStack() as stack:
        with explain_write_errors(target):
            if target.local:
                os.makedirs(staging.path, exist_ok=True)
                stack.enter_context(
                    locked(staging / "lock", f"{target}: another run is writing it.")
                )
                _restore(target)
            for child in staging.children():
                if child.name not in ("lock", "publishing", work.name):
                    child.fs.rm(child.path, recursive=True)
        try:
            yield work
            with explain_write_errors(target):
                (_rename if target.local else _copy)(work / "result", target)
        except BaseException:
            with suppress(Exception):
                _restore(target)
                if resume_key is None:
                    target.fs.rm((staging if target.local else work).path, recursive=True)
            raise
        with suppress(Exception):  # the output is complete; the next run clears what is left
            staging.fs.rm(staging.path, recursive=True)


def _rename(result: Location, target: Location) -> None:
    # One folder cannot replace another in one step, so the old one waits where _restore looks.
    if os.path.isdir(target.path) or (os.path.isdir(result.path) and os.path.lexists(target.path)):
        os.rename(target.path, (_staging(target) / "previous").path)
    os.replace(result.path, target.path)


def _restore(target: Location) -> None:
    previous = _staging(target) / "previous"
    if target.local and previous.exists() and not os.path.lexists(target.path):
        shutil.move(previous.path, target.path)


def _copy(result: Location, target: Location) -> None:
    """An object store has no rename. Readers find no marker until everything else is there."""
    if not result.is_folder():
        target.fs.cp_file(result.path, target.path)
        return
    names = [name for name, _, _ in result.walk()]
    marker = ZARR_MARKER if ZARR_MARKER in names else FOLDER_MARKER
    names.remove(marker)
    target.fs.pipe_file((_staging(target) / "publishing").path, b"")
    (target / marker).remove()
    with suppress(FileNotFoundError):
        target.fs.rm(target.path, recursive=True)
    if names:
        target.fs.copy([(result / n).path for n in names], [(target / n).path for n in names])
    target.fs.cp_file((result / marker).path, (target / marker).path)
