"""The header of an .npy file, or of an array in an .npz file."""

from typing import IO

import numpy as np


def read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Read up to the first value, and return the shape, whether it is by column, and the type."""
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)
