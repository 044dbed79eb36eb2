"""Folders that Hugging Face's `datasets` has written: which of their files hold the rows."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

from streampca.errors import InputError, listed
from streampca.formats.format import File
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location

# What `map`, `filter` and `shuffle` leave beside the data: its rows again, or their positions.
CACHE_FILE = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")
_INFO, _STATE, _SPLITS = "dataset_info.json", "state.json", "dataset_dict.json"
_SPLIT_IN_NAME = re.compile(r".*?-([^-]+)(-\d{5}-of-\d{5})?\.arrow")  # in the library's own cache


def without_leftovers(found: Sequence[File]) -> Sequence[File]:
    """Return the files, but of a saved dataset only those that it lists. Splits are not mixed."""
    if not any(file.kind == "arrow" for file in found):
        return found
    folders: dict[str, dict[str, File]] = defaultdict(dict)
    for file in found:
        if not CACHE_FILE.fullmatch(file.location.name):
            folders[file.location.parent.path][file.location.name] = file
    chosen: set[str] = set()
    for files in folders.values():
        _refuse_several_splits(files)
        is_saved = _INFO in files and _STATE in files
        chosen.update(
            file.location.path for file in (_listed_in_state(files) if is_saved else files.values())
        )
    return [file for file in found if file.location.path in chosen]


def _listed_in_state(files: dict[str, File]) -> list[File]:
    """Return a dataset's shards. Saving over an earlier one leaves that one's shards behind."""
    state = files[_STATE].location
    with explain_read_errors(state):
        names = [shard["filename"] for shard in json.loads(state.read_bytes())["_data_files"]]
    if lost := [name for name in names if name not in files]:
        raise InputError(
            f"{state.parent}: lacks {listed(lost)}, which its {_STATE} lists, so rows are "
            "missing. Copy or save the dataset again."
        )
    return [files[name] for name in names]


def _refuse_several_splits(files: dict[str, File]) -> None:
    if _SPLITS in files:
        index: Location = files[_SPLITS].location
        with explain_read_errors(index):
            splits = json.loads(index.read_bytes())["splits"]
        example = f"{index.parent / splits[0]}" if splits else ""
    elif _INFO in files and _STATE not in files:
        index = files[_INFO].location
        splits = sorted({name[1] for name in map(_SPLIT_IN_NAME.fullmatch, files) if name})
        example = f"'{index.parent}/*-{splits[0]}*.arrow'" if splits else ""
    else:
        return
    if len(splits) > 1:
        raise InputError(
            f"{index.parent}: holds the splits {listed(splits)}. Name the one that you mean, such "
            f"as {example}, or name each to have them all."
        )
