"""The record that lets a rerun finish publishing that goes file by file.

So it does in a store, where nothing can be renamed, and wherever a folder is brought up to date.
"""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

from streampca.fs.hive import table_folder
from streampca.fs.locations import Location
from streampca.fs.outputs.ownership import Sizes, named_like_ours, same_size


@dataclass(frozen=True, kw_only=True)
class Journal:
    """What is being removed from a target and copied to it. It exists only while that goes on."""

    old: Sizes  # the target's files that are to go
    new: Sizes  # those that are to come; the name of a single file is ""
    staged: dict[str, str]  # where each new file waits, within the staging folder, if it does
    job_key: str | None  # equal for jobs with equal results, or None if that cannot be told
    summary: dict[str, Any]  # what the job tells its caller

    @classmethod
    def read(cls, target: Location) -> "Journal | None":
        """Return the journal of a target whose publishing was cut short."""
        try:
            return cls(**json.loads(journal_file(target).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    def write(self, target: Location, *, may_replace: bool) -> None:
        """Record that publishing has begun. Raise FileExistsError for a journal that must stay."""
        with journal_file(target).create(may_replace=lambda: may_replace) as file:
            file.write(json.dumps(asdict(self)).encode())


def staging_folder(target: Location) -> Location:
    """Return the hidden folder in which a target is built, on the disk that it will lie on."""
    real = target.real
    return real.parent / f".{real.name}.partial"


def journal_file(target: Location) -> Location:
    """Return where the journal of a target is kept."""
    return staging_folder(target) / "publishing"


def is_unfinished(folder: Location) -> bool:
    """Tell whether streampca began to publish an output there, and has not ended.

    The folder may be the output itself, or one of its partitions.
    """
    paths = {folder.path, table_folder(folder.path)}
    return any(journal_file(replace(folder, path=path)).is_file() for path in paths)


def left_by_publishing(target: Location, files: Sizes) -> set[str]:
    """Return those of a target's files that an unfinished publishing shows to be streampca's."""
    if not journal_file(target).is_file():
        return set()
    journal = Journal.read(target)
    if journal is None:  # that of streampca 0.2.0 is empty
        return named_like_ours(files)
    return same_size(files, journal.old) | same_size(files, journal.new)
