"""Sorting the files of a folder or a glob: each is data, known to be no data, or refused."""

import json
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from streampca.formats.format import REFUSED, File, Sample
from streampca.formats.registry import identified, refused, suffix_of
from streampca.formats.saved_datasets import CACHE_FILE, without_leftovers
from streampca.formats.unread import UNKNOWN
from streampca.fs import hive
from streampca.fs.locations import Location
from streampca.fs.pool import at_once

# Markers, checksums and papers, which are passed over even in a list that a shell has made.
_MARKER = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog)(\.(md|txt|rst))?"
    r"|_?(success|done)|_(common_)?metadata|_(started|committed)_\d+"
    r"|(md5|sha\d*|check)sums?(\.txt)?|.*\.(crc|md5|sha\d*)",
    re.IGNORECASE,
)
# What describes data, makes it or shows it, and what programs leave while they work. Only a glob
# that matches nothing else means these.
_SIDECAR = re.compile(
    r".*\.(md|rst|pdf|html?|docx?|cff|log|err|ya?ml|toml|ini|cfg|xml|dvc|metadata|prj|sig"
    r"|tfw|tifw|wld|ovr|msk|aux|idx"
    r"|py|pyc|ipynb|r|sh|sql|png|jpe?g|gif|svg|lock|done|tmp|_copying_)"
    r"|(.*[._-])?(meta(data)?|schema|config|manifest|info|stats|params|datapackage)\.json"
    r"|readme.*\.txt|info|version|lock|manifest|makefile|slurm-.*\.out|thumbs\.db|~\$.*|.*_\$folder\$",
    re.IGNORECASE,
)
# Hidden folders in which tools keep drafts and copies of data.
_SCRATCH_FOLDER = re.compile(
    r"(?<![a-z])(te?mp|temporary|staging|partial|trash|cache|snapshots?|checkpoints?|streampca"
    r"|git|hg|svn|dvc|zfs|venv|macosx)(?![a-z])",
    re.IGNORECASE,
)
# Spark and Hadoop write a text file of no bytes for a task that had no rows.
_EMPTY_PART = re.compile(r"part-([mr]-)?\d{5}(?!\d).*|\d{6}_\d+")
# Text with these suffixes is data in a folder that holds no other, and is not read to tell.
_TEXT_SUFFIXES = (".txt", ".tab", ".dat", ".data")
_JSON_LINES = "JSON Lines"
_IMAGES = (".png", ".jpg", ".jpeg", ".gif")
_NUMBER = re.compile(rb"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
# A JSON document with more numbers than this is more likely a table than a description of one.
_MOST_NUMBERS_IN_METADATA = 24
_CHOOSE_FILES = (
    "Choose the files with a glob such as 'folder/*.csv', or name each of them, or move this one "
    "away."
)
_EMPTY = "has no rows (0 bytes), so data may be lost. Write it again or remove it."


def data_files(found: Sequence[File]) -> list[File]:
    """Return, in order, the files that are data and those that must be refused."""
    candidates = [file for file in without_leftovers(found) if not _is_never_data(file)]
    visible = [file for file in candidates if not _hidden_names(file)]
    chosen = _choose([file for file in visible if not _is_sidecar(file)])
    if not chosen:
        # Then a glob meant its matches, and the pictures in a folder are no illustrations.
        meant = (file for file in visible if not file.listed_under or _suffix(file) in _IMAGES)
        chosen = [named_file(file) for file in meant]
    kinds = {file.kind for file in chosen}
    if len(visible) < len(candidates):
        chosen += [_refuse_hidden(file) for file in candidates if _is_hidden_data(file, kinds)]
    by_path = {file.location.path: file for file in chosen}
    by_path = {path: _unless_copy(file, by_path) for path, file in by_path.items()}
    return [by_path[file.location.path] for file in found if file.location.path in by_path]


def named_file(file: File) -> File:
    """Return a file that the user means as data, with its kind."""
    if _is_empty(file) and not _is_empty_part(file):
        return refused(file, _EMPTY)
    if file.kind:
        return file
    return replace(file, kind="text") if _suffix(file) in _TEXT_SUFFIXES else identified(file)


def by_content(file: File) -> File:
    """Return a file with the kind that its content shows, if that is not what its name said.

    Unknown bytes, or a few words, show nothing: the file is then more likely damaged.
    """
    if file.kind == REFUSED or not file.size:
        return file
    sample = Sample.of(file.location)
    known = identified(file, sample)
    if (file.kind, known.kind) == (_JSON_LINES, "text"):  # a bad first line does not make it CSV
        return file
    return file if known.problem == UNKNOWN or _is_description(known, sample) else known


def is_marker(location: Location) -> bool:
    """Tell whether something holds no rows even if it is named, as a shell names all it finds."""
    if _MARKER.fullmatch(location.name):
        return not location.is_folder()
    return location.name == "_temporary" or CACHE_FILE.fullmatch(location.name) is not None


def _unless_copy(file: File, others: Mapping[str, File]) -> File:
    """Refuse a file that has the name of another with a further ending, such as x.npy.bak."""
    path = file.location.path
    stem = path.removesuffix("~") if path.endswith("~") else path.rpartition(".")[0]
    original = others.get(stem)
    if original is None or REFUSED in (file.kind, original.kind):
        return file
    return refused(
        file,
        f"may be a copy of {original.location.name}, whose rows would then count twice. "
        f"{_CHOOSE_FILES}",
    )


def _is_empty_part(file: File) -> bool:
    """Tell whether the file is what Spark writes for a task without rows."""
    is_empty_text = _is_empty(file) and file.kind in ("", "text")
    return is_empty_text and _EMPTY_PART.fullmatch(file.location.name) is not None


def _is_empty(file: File) -> bool:
    """Tell whether it is a file of no bytes. Stores and broken links have no size."""
    return file.size == 0 and file.kind not in ("zarr", REFUSED)


def _is_hidden(name: str) -> bool:
    """Tell whether a name hides a file or folder. A partition key may start with an underscore."""
    return name.startswith(".") or (name.startswith("_") and not hive.split_key(name))


def _choose(files: list[File]) -> list[File]:
    """Sort visible files that their names do not rule out."""
    files = [file for file in files if not _is_empty_part(file)] or files
    data = [named_file(file) for file in files if file.kind]
    others = [file for file in files if not file.kind and not _is_flag(file)]
    archives = [] if data else [file for file in others if _suffix(file) == ".npz"]
    # A job array leaves thousands of moments, so the first and the last speak for all.
    if archives and all(identified(archives[end]).kind == "moments" for end in (0, -1)):
        data = [replace(file, kind="moments") for file in archives]
        others = [file for file in others if _suffix(file) != ".npz"]
    if not data and all(_suffix(file) in _TEXT_SUFFIXES for file in others):
        return [named_file(file) for file in others]
    return data + _choose_by_content(others, data) if others else data


def _choose_by_content(files: list[File], data: list[File]) -> list[File]:
    """Sort files whose names say nothing, beside the `data` whose names do."""
    stems = {_stem(file) for file in data}
    # x.json or x.npy.json describes x.npy.
    files = [
        file
        for file in files
        if _suffix(file) != ".json" or stems.isdisjoint({_stem(file), _stem(file, twice=True)})
    ]
    remote = not all(file.location.local for file in files)
    chosen, texts = [], []
    judged = at_once(_unless_without_rows, files, remote=remote)
    if any(known and known.kind == _JSON_LINES and ".json" in _suffix(known) for known in judged):
        # Beside such files, one that holds a single object is a part with one row.
        judged = [
            replace(file, kind=_JSON_LINES) if _is_one_line_part(file, known) else known
            for file, known in zip(files, judged, strict=True)
        ]
    for known in filter(None, judged):
        # A mosaic is text too, and the rasters beside it are likely to be its tiles.
        if known.kind == "text" or _suffix(known) == ".vrt":
            texts.append(known)
        elif known.kind == REFUSED and known.size and data:
            chosen.append(refused(known, f"{known.problem} If it holds no rows: {_CHOOSE_FILES}"))
        else:
            chosen.append(known)
    # Text of several suffixes may be a file and its backup.
    if texts and not (data or chosen) and len(set(map(_suffix, texts))) == 1:
        return texts
    problem = f"may hold rows, but is not named like the data beside it. {_CHOOSE_FILES}"
    return chosen + [refused(file, problem) for file in texts]


def _is_one_line_part(file: File, known: File | None) -> bool:
    return _suffix(file) == ".json" and file.size > 0 and (known is None or known.kind == REFUSED)


def _unless_without_rows(file: File) -> File | None:
    """Return a file with the kind that its content shows, or None if that shows it to hold none."""
    if not file.size:
        return named_file(file)
    sample = Sample.of(file.location)
    known = identified(file, sample)
    return None if known.kind == "moments" or _is_description(known, sample) else known


def _is_description(file: File, sample: Sample) -> bool:
    """Tell whether a whole file is prose, or one small JSON object."""
    if not sample.is_text or file.size > len(sample.start):
        return False
    if _suffix(file) == ".json":
        numbers: list[str] = []
        try:
            document = json.loads(
                sample.start, parse_int=numbers.append, parse_float=numbers.append
            )
        except ValueError:
            return False
        return isinstance(document, dict) and len(numbers) <= _MOST_NUMBERS_IN_METADATA
    lines = sample.start.replace(b"\0", b"").splitlines()
    return file.kind == "text" and not any(map(_could_be_row, lines))


def _could_be_row(line: bytes) -> bool:
    """Tell whether a cell of the line is a number, or at least a third of its words are."""
    cells = (cell.strip(b' "') for cell in re.split(rb"[,;|\t]", line))
    words = line.split()
    numbers = sum(_NUMBER.fullmatch(word) is not None for word in words)
    return any(map(_NUMBER.fullmatch, cells)) or 0 < len(words) <= 3 * numbers


def _is_never_data(file: File) -> bool:
    """Tell whether a file is passed over for its name alone, as a hidden one or a marker is."""
    name = file.location.name
    if file.kind == "zarr":  # a folder, and so judged with the other hidden folders
        return False
    if file.kind and file.size and name.startswith("_"):  # such as _old.csv: judged likewise
        return False
    return _is_hidden(name) or (not file.kind and _MARKER.fullmatch(name) is not None)


def _is_flag(file: File) -> bool:
    """Tell whether the file is empty and has no suffix, like most markers."""
    return not file.size and not _suffix(file)


def _is_sidecar(file: File) -> bool:
    return not file.kind and _SIDECAR.fullmatch(file.location.name) is not None


def _hidden_names(file: File) -> list[str]:
    """Return the hidden names on the way from the input to the file, its own included."""
    way = f"/{file.folder}/{file.location.name}"
    return list(filter(_is_hidden, way.split("/"))) if "/." in way or "/_" in way else []


def _is_hidden_data(file: File, visible_kinds: Collection[str]) -> bool:
    """Tell whether a name hides the file, though it is like the data that is not hidden."""
    hidden = _hidden_names(file)
    if not hidden or any(map(_SCRATCH_FOLDER.search, hidden)):
        return False
    return file.kind not in ("", REFUSED) and (file.kind in visible_kinds or not visible_kinds)


def _refuse_hidden(file: File) -> File:
    return refused(
        file,
        'looks like data, but its name or that of a folder above it starts with "." or "_", which '
        "hides it. Rename that or name it as an input to have it read, or move it away.",
    )


def _suffix(file: File) -> str:
    return suffix_of(file.location.name)


def _stem(file: File, *, twice: bool = False) -> str:
    stem = posixpath.splitext(file.location.path)[0]
    return posixpath.splitext(stem)[0] if twice else stem
