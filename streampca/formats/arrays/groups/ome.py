"""What the attributes of an OME-Zarr image (0.4 and 0.5) say about its arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.formats.arrays.groups.cf import Attributes


@dataclass(frozen=True, kw_only=True)
class Level:
    """One resolution of an image."""

    path: str
    axes: Sequence[Mapping[str, Any]]
    transformations: Sequence[Mapping[str, Any]]  # from indices to positions, in their order
    channels: Sequence[Any]  # their labels

    @property
    def dims(self) -> list[str]:
        """The names of the axes."""
        return [axis["name"] for axis in self.axes]

    def coordinates(self, shape: Sequence[int]) -> dict[str, Any]:
        """Return an xarray Variable for each axis: positions in its unit, or the channels."""
        import xarray

        coords = {}
        for number, (axis, length) in enumerate(zip(self.axes, shape, strict=True)):
            values: Any = np.arange(length)
            kind = axis.get("type") or {"c": "channel", "t": "time"}.get(axis["name"])
            attrs = {"type": kind, "units": axis.get("unit")}
            if kind != "channel":
                for step in self.transformations:
                    values = values * step["scale"][number] if "scale" in step else values
                    values = (
                        values + step["translation"][number] if "translation" in step else values
                    )
            elif all(self.channels) and len(set(self.channels)) == len(self.channels) == length:
                values = np.array(self.channels, str)
            # Still images often have a time axis too, and one row could not be fitted.
            if kind == "time" and length > 1:
                attrs["axis"] = "T"
            known = {key: value for key, value in attrs.items() if value}
            coords[axis["name"]] = xarray.Variable(axis["name"], values, known)
        return coords


def levels_in(attributes: Attributes) -> list[Level]:
    """Return the resolutions of a group's image, the full one first. Other groups have none."""
    described = attributes.get("ome", attributes)
    try:
        image = described["multiscales"][0]
        channels = (described.get("omero") or {}).get("channels", ())
        return [
            Level(
                path=dataset["path"].strip("/"),
                axes=[{**axis, "name": str(axis["name"])} for axis in image["axes"]],
                transformations=[
                    *dataset.get("coordinateTransformations", ()),
                    *image.get("coordinateTransformations", ()),
                ],
                channels=[channel.get("label") for channel in channels],
            )
            for dataset in image["datasets"]
        ]
    except (LookupError, TypeError, AttributeError):  # other conventions use "multiscales" too
        return []
