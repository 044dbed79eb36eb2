"""Changing a target file by file. Its marker goes first and comes back last, so it marks no mix."""

import os
from collections.abc import Mapping
from contextlib import suppress

from streampca.errors import OutputError, listed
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
    staging: Staging, journal: Journal, held: Mapping[str, bytes], *, replaces_file: bool
) -> None:
    """Replace all of a target in a store, as a journal that has been written says."""
    _carry_out(staging, journal, held=held, kept={}, replaces_file=replaces_file)
    journal_file(staging.target).remove()


def change_in_place(
    staging: Staging, journal: Journal, kept: Sizes, *, replaces_file: bool
) -> None:
    """Replace some files of a folder, and leave the `kept` ones as they are.

    A store has no lock. There a run gives way to a journal that has come since it began. An older
    one may be a killed run's, so it is replaced, and that run's staged files are taken away. If
    that run is alive after all, it fails and takes back the marker.
    """
    target = staging.target
    overtaken = OutputError(f"{target}: another run is writing it. Run this again after it.")
    if not (target.local or set(journal.staged.values()) <= files_in(staging.folder).keys()):
        raise overtaken
    try:
        journal.write(target, may_replace=staging.has_journal)
    except FileExistsError:
        raise overtaken from None
    try:
        if not target.local:
            if staging.has_journal:
                staging.clear(files=files_in(staging.folder), keep_pieces=True)
            (target / FOLDER_MARKER).remove()  # which may have come since the folder was listed
        _carry_out(staging, journal, held={}, kept=kept, replaces_file=replaces_file)
        if not target.local:
            is_overtaken = Journal.read(target) not in (journal, None)
            if is_overtaken or files_in(target) != {**kept, **journal.new}:
                raise overtaken
    except Exception as error:
        with suppress(Exception):
            (target / FOLDER_MARKER).remove()
        if isinstance(error, FileNotFoundError | FileExistsError) and not target.local:
            raise overtaken from error
        raise
    journal_file(target).remove()


def _carry_out(
    staging: Staging,
    journal: Journal,
    *,
    held: Mapping[str, bytes],
    kept: Sizes,
    replaces_file: bool,
) -> None:
    """Remove the old files, and put each new one in its place from memory or from staging."""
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
    place(last)
