"""The manifest of a state folder, which says which of its files count."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streampca.store.archive import FORMAT_VERSION
from streampca.store.reading import reading_from_version_1

FORMAT = "streampca state"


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
        entries = {name: entry | {"samples": []} for name, entry in stored["partitions"].items()}
        stored = {**stored, "partitions": entries}
    return Manifest(
        version=version,
        settings=dict(stored["settings"]),
        features_version=int(stored["features_version"]),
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
    checksum = entry.checksum
    return {
        "file": entry.file,
        "stamp": entry.stamp,
        "further": entry.further,
        "verifiable": entry.verifiable,
        "rules": entry.rules,
        "checksum": [checksum.rows, checksum.total, checksum.slack] if checksum else None,
        "witnesses": list(entry.witnesses),
        "samples": None if entry.samples is None else list(entry.samples),
        "vanished": entry.vanished,
    }


def _decode_entry(stored: Mapping[str, Any]) -> Entry:
    checksum = None
    if stored["checksum"] is not None:
        rows, total, slack = stored["checksum"]
        checksum = Checksum(rows=int(rows), total=float(total), slack=float(slack))
    return Entry(
        file=_file_name(stored["file"]),
        stamp=str(stored["stamp"]),
        further=dict(stored["further"]),
        verifiable=bool(stored["verifiable"]),
        rules=str(stored["rules"]),
        checksum=checksum,
        witnesses=tuple(map(int, stored["witnesses"])),
        samples=None if stored["samples"] is None else tuple(map(int, stored["samples"])),
        vanished=bool(stored["vanished"]),
    )


def _file_name(stored: object) -> str:
    if not isinstance(stored, str) or "/" in stored or "\\" in stored:
        raise ValueError(f"{stored!r} is not the name of a file in its folder")
    return stored
