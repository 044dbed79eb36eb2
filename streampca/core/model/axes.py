"""Following components from one model to the next."""

from typing import Any

import numpy as np

from streampca.core.tiles import Array

NOTABLE_DEGREES = 10.0


def follow(
    previous: Array, components: Array, variances: Array
) -> tuple[Array, list[dict[str, Any]]]:
    """The components with the signs of the previous ones, and those that swapped or rotated."""
    overlap = components @ previous.T
    signs, changes = np.ones(len(components)), []
    for at, row in enumerate(overlap):
        nearest = int(np.argmax(np.abs(row)))
        swapped = nearest != at and abs(row[nearest]) > 0.5**0.5
        if not swapped and at >= len(previous):
            continue
        before = nearest if swapped else at
        signs[at] = -1.0 if row[before] < 0 else 1.0
        degrees = float(np.degrees(np.arccos(min(abs(row[before]), 1.0))))
        if variances[at] and (swapped or degrees > NOTABLE_DEGREES):
            change = "swapped" if swapped else "rotated"
            changes.append(
                {"component": at + 1, "was": before + 1, "change": change, "degrees": degrees}
            )
    return components * signs[:, None], changes
