"""Files that a partition's values depend on beside its own, such as a virtual dataset's sources.

Only opening a partition shows them. The manifest records them, so that a later update can look at
their stamps without opening it.
"""

from collections.abc import Mapping
from typing import Any

from streampca.data.provenance import Provenance
from streampca.fs.failures import without_credentials
from streampca.fs.locations import Location
from streampca.fs.stamps import stamp_of
from streampca.jobs.update.partitions import Partition


def further_stamps(partition: Partition, provenance: Provenance) -> tuple[dict[str, str], bool]:
    """Return the stamps by URL, and whether they and the partition's own show every change."""
    verifiable = provenance.is_verifiable
    if partition.band:  # its stamp covers all that matters, and its store changes with every band
        return {}, verifiable
    own = {file.location.path for file in partition.files}
    stores = tuple(f"{file.location.path}/" for file in partition.files if file.kind == "zarr")
    stamps = {}
    for dependency in provenance.files:
        location = dependency.location
        if location.path in own or location.path.startswith(stores):
            continue
        url = location.path if location.local else location.identity
        if url == without_credentials(url):
            stamps[url] = dependency.stamp
        else:  # it can neither be written down, nor be reached without what would be left out
            verifiable = False
    return stamps, verifiable


class FurtherFiles:
    """Looks at recorded files again, each once in an update."""

    def __init__(self, root: Location, storage_options: Mapping[str, Any] | None) -> None:
        """The `storage_options` are those of `root`, and serve for its kind of store alone."""
        self._root = root
        self._storage_options = storage_options
        self._stamps: dict[str, str] = {}

    def location(self, url: str) -> Location:
        """Return the location of a recorded URL."""
        same_store = url.startswith(self._root.protocol)
        return Location.of(url, self._storage_options if same_store else None)

    def are_unchanged(self, recorded: Mapping[str, str]) -> bool:
        """Tell whether all of these files still have their recorded stamps."""
        for url, stamp in recorded.items():
            if url not in self._stamps:
                self._stamps[url] = stamp_of(self.location(url))
            if self._stamps[url] != stamp:
                return False
        return True
