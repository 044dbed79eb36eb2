"""The manifest of a state folder, which says which of its files count."""

import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from typing import Any

from streampca.store.archive import FORMAT_VERSION
from streampca.store.fields import check_fields
from streampca.store.reading import OPTION_TYPES, reading_from_version_1

FORMAT = "streampca state"
FILE_NAME = r"(?P<generation>\d+)-[0-9a-f]{32}\.npz"  # of a summary or a model
_TYPES: Mapping[str, Any] = {
    "settings": dict,
    "features_version": int,
    "base": str | None,
    "in_model": dict[str, str],
    "groups": dict[str, str],
    "model": str,
    "model_key": str,
    "outputs": list[str],
}
_ENTRY_TYPES: Mapping[str, Any] = {
    "file": str,
    "stamp": str,
    "further": dict[str, str],
    "verifiable": bool,
    "rules": str,
    "checksum": tuple[int, float, float] | None,
    "witnesses": list[int],
    "samples": list[int] | None,
    "vanished": bool,
    "searched": int,
    "copied_to": list[str],
    "recurs": bool,
}
# What an entry of an earlier version means by leaving these out.
_NEW_IN_VERSION_3: Mapping[str, Any] = {"samples": [], "searched": 0, "copied_to": []}


@dataclass(frozen=True, kw_only=True)
class Checksum:
    """Numbers that add up as rows are put together, however the rows are split into files."""

    rows: int
    total: float  # a weighted sum of all the values
    slack: float  # how far rounding may have moved `total`


@dataclass(frozen=True, kw_only=True)
class Entry:
    """What a state folder remembers of one partition."""

    file: str  # its summary
    stamp: str  # of its own files
    # The stamps, by URL, of other files that its values depend on.
    further: Mapping[str, str]
    # False if it can change without a change in those stamps, so that it is read every time.
    verifiable: bool
    # A digest of the rules that it was read by. Empty for those of format version 1.
    rules: str
    checksum: Checksum | None  # None until it is first needed
    witnesses: tuple[int, ...]  # hashes of a few of its rows
    # Hashes of some whole rows, which its summary has too. None until they are first needed, and
    # empty for a summary of format version 1 or 2.
    samples: tuple[int, ...] | None
    vanished: bool  # whether it was gone already at the last update
    # Its rows were searched for those of every summary up to this generation.
    searched: int = 0
    copied_to: tuple[str, ...] = ()  # the partitions in which its rows turned up while it was there
    recurs: bool = False  # whether all its samples were found in others, perhaps by chance

    @property
    def generation(self) -> int:
        """The number of the commit that its summary was written for."""
        return int(self.file.partition("-")[0])


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """All that one update leaves for the next. With no argument, that of an empty folder."""

    version: int = FORMAT_VERSION  # that it was stored in
    settings: Mapping[str, Any] | None = None  # the options that the summaries depend on
    features_version: int = FORMAT_VERSION  # the format version whose rules chose the features
    base: str | None = None  # the folder that the partitions' names are relative to
    entries: Mapping[str, Entry] = field(default_factory=dict)
    in_model: Mapping[str, str] = field(default_factory=dict)  # summaries, by partition
    groups: Mapping[str, str] = field(default_factory=dict)  # merged summaries, by their members
    model: str = ""
    model_key: str = ""  # a digest of what the model was made from
    outputs: frozenset[str] = frozenset()  # where copies of the model were put

    @property
    def files(self) -> set[str]:
        """The names of the files that it refers to."""
        summaries = (entry.file for entry in self.entries.values())
        return {self.model, *self.groups.values(), *summaries} - {""}


def encode_manifest(manifest: Manifest, generation: int) -> dict[str, Any]:
    """Return a manifest as JSON values. `generation` counts the commits."""
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "generation": generation,
        "settings": manifest.settings,
        "features_version": manifest.features_version,
        "base": manifest.base,
        "partitions": {name: _encode_entry(entry) for name, entry in manifest.entries.items()},
        "in_model": manifest.in_model,
        "groups": manifest.groups,
        "model": manifest.model,
        "model_key": manifest.model_key,
        "outputs": sorted(manifest.outputs),
    }


def decode_manifest(stored: Mapping[str, Any]) -> Manifest:
    """Undo `encode_manifest`, for any format version."""
    version = stored["format_version"]
    if version == 1:
        stored = _from_version_1(stored)
    if version <= 2:
        entries = {name: entry | _NEW_IN_VERSION_3 for name, entry in stored["partitions"].items()}
        stored = {**stored, "partitions": entries}
    check_fields(stored, _TYPES)
    check_fields(dict.fromkeys(OPTION_TYPES) | stored["settings"], OPTION_TYPES)
    return Manifest(
        version=version,
        settings=stored["settings"],
        features_version=stored["features_version"],
        base=stored["base"],
        entries={name: _decode_entry(entry) for name, entry in stored["partitions"].items()},
        in_model={name: _file_name(file) for name, file in stored["in_model"].items()},
        groups={key: _file_name(file) for key, file in stored["groups"].items()},
        model=_file_name(stored["model"]),
        model_key=stored["model_key"],
        outputs=frozenset(stored["outputs"]),
    )


def _from_version_1(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a manifest of version 1 as one of version 2.

    Its summaries were read by rules that have changed, and knew only of their own files.
    """
    unknown = {
        "further": {},
        "verifiable": False,
        "rules": "",
        "checksum": None,
        "witnesses": [],
        "vanished": False,
    }
    settings = reading_from_version_1(stored["settings"])
    return {
        **stored,
        "settings": {name: value for name, value in settings.items() if value is not None},
        "features_version": 1,
        "partitions": {name: entry | unknown for name, entry in stored["partitions"].items()},
    }


def _encode_entry(entry: Entry) -> dict[str, Any]:
    checksum = astuple(entry.checksum) if entry.checksum else None
    return {name: getattr(entry, name) for name in _ENTRY_TYPES} | {"checksum": checksum}


def _decode_entry(stored: Mapping[str, Any]) -> Entry:
    stored = {"recurs": False, **stored}  # which streampca 0.3.0 did not note
    check_fields(stored, _ENTRY_TYPES)
    checksum = None
    if stored["checksum"] is not None:
        rows, total, slack = stored["checksum"]
        checksum = Checksum(rows=rows, total=total, slack=slack)
    if any(each >> 64 for each in (*stored["witnesses"], *(stored["samples"] or ()))):
        raise ValueError("it has a hash that is not of 64 bits")
    return Entry(
        file=_file_name(stored["file"]),
        stamp=stored["stamp"],
        further=stored["further"],
        verifiable=stored["verifiable"],
        rules=stored["rules"],
        checksum=checksum,
        witnesses=tuple(stored["witnesses"]),
        samples=None if stored["samples"] is None else tuple(stored["samples"]),
        vanished=stored["vanished"],
        searched=stored["searched"],
        copied_to=tuple(stored["copied_to"]),
        recurs=stored["recurs"],
    )


def _file_name(stored: str) -> str:
    if not re.fullmatch(FILE_NAME, stored):
        raise ValueError(f"{stored!r} is not the name of a file in its folder")
    return stored
