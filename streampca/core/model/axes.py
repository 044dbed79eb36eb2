"""Following components from one model to the next."""

from typing import Any

import numpy as np

from streampca.core.tiles import Array

# A smaller turn changes a score by less than a fifth of a deviation, and is not reported.
_NOTABLE_DEGREES = 10.0
# Within 45 degrees of one earlier axis, a component cannot be as near to any other.
_SAME_AXIS_COSINE = 0.5**0.5


def follow(
    previous: Array, components: Array, variances: Array
) -> tuple[Array, list[dict[str, Any]]]:
    """Return the components with the signs of the previous ones, and a list of those that moved."""
    signs, changes = np.ones(len(components)), []
    for index, cosines in enumerate(components @ previous.T):
        nearest = int(np.argmax(np.abs(cosines)))
        swapped = nearest != index and abs(cosines[nearest]) > _SAME_AXIS_COSINE
        before = nearest if swapped else index
        if before >= len(previous):
            continue  # a further component, which follows none
        if cosines[before] < 0:
            signs[index] = -1.0
        degrees = float(np.degrees(np.arccos(min(abs(cosines[before]), 1.0))))
        # A component with no variance points anywhere, so its moves mean nothing.
        if variances[index] > 0 and (swapped or degrees > _NOTABLE_DEGREES):
            change = "swapped" if swapped else "rotated"
            changes.append(
                {"component": index + 1, "was": before + 1, "change": change, "degrees": degrees}
            )
    return components * signs[:, None], changes
