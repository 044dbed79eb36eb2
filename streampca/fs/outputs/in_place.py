"""Changing a target file by file. Its marker goes first and comes back last, so it marks no mix."""

import os
from collections.abc import Mapping

from streampca.errors import listed
from streampca.fs.outputs.journal import Journal, journal_file
from streampca.fs.outputs.ownership import (
    FOLDER_MARKER,
    MARKERS,
    ZARR_MARKER,
    Sizes,
    files_in,
    remove_empty_folders,
    remove_files,
)
from streampca.fs.outputs.staging import Staging
from streampca.fs.pool import at_once

# The name of a result that is one file, and not a folder of them.
SINGLE = ""


def copy_into_place(
    staging: Staging,
    journal: Journal,
    *,
    held: Mapping[str, bytes],
    kept: Sizes,
    replaces_file: bool,
) -> None:
    """Write the journal and do as it says, and leave the `kept` files as they are.

    The old files are removed, and each new one is put in its place from memory or from staging.
    """
    target = staging.target

    def place(name: str) -> None:
        file = target if name == SINGLE else target / name
        if name in held:
            file.write_bytes(held[name])
        elif target.local:
            os.makedirs(file.parent.path, exist_ok=True)
            os.replace((staging.folder / journal.staged[name]).path, file.path)
        else:
            source = staging.folder / journal.staged[name]
            target.store.copy(source.path, file.path, journal.new[name])

    last = next(name for name in (SINGLE, ZARR_MARKER, FOLDER_MARKER) if name in journal.new)
    staging.check_lease()  # a run that took over would have cleared the staged files
    journal.write(target, may_replace=staging.has_journal)
    remove_files(target, [name for name in journal.old if name in MARKERS])
    remove_files(target, [name for name in journal.old if name not in MARKERS])
    if replaces_file:
        target.remove()
    sizes = {name: size for name, size in journal.new.items() if name != last}
    at_once(place, sizes, remote=not target.local)
    if journal.old.keys() - MARKERS or staging.has_journal:
        remove_empty_folders(target)
    if wrong := {name for name, _ in files_in(target).items() ^ {**kept, **sizes}.items()}:
        raise FileExistsError(f"something else has written or removed {listed(sorted(wrong))}")
    staging.check_lease()
    place(last)
    journal_file(target).remove()
