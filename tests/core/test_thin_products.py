"""The compiled product of a few rows with a tile, at every edge and for both vector sizes."""

import numpy as np
import pytest

from streampca.core.products import thin


@pytest.fixture(params=[32, 64])
def either_vector_size(request, monkeypatch):
    """LLVM splits a vector that the processor lacks, so both loops run anywhere."""
    monkeypatch.setattr(thin, "vector_bytes", lambda: request.param)
    thin._loop.cache_clear()
    yield
    thin._loop.cache_clear()


@pytest.mark.parametrize(("stored", "dtype"), [("f4", "f4"), ("i1", "f8")])
def test_whole_numbers_are_multiplied_exactly(stored, dtype, either_vector_size):
    rng = np.random.default_rng(0)
    values = rng.integers(-9, 10, (40, 230)).astype(stored)
    for rows, width, count in [(40, 229, 8), (1, 1, 1), (17, 96, 5), (7, 15, 4), (0, 9, 4)]:
        tile = values[:rows, 1 : 1 + width]
        for turned in (tile, tile.T, tile[::-1]):
            few = rng.integers(-9, 10, (count, len(turned))).astype(dtype)
            np.testing.assert_array_equal(thin.multiply(few, turned), few @ turned)
