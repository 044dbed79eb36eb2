"""Moments are added only if they took the same values for gaps."""

import numpy as np
import pytest

import streampca
from streampca.errors import InputError


def test_moments_with_other_na_values_are_not_added(cli):
    rng = np.random.default_rng(0)

    def moments(na_values):
        rows = streampca.open(rng.normal(size=(9, 3)), na_values=na_values)
        return streampca.Moments.of(rows, missing="mean")

    marked, unmarked = moments([-999, -1]), moments(None)
    assert streampca.PCA().fit(marked + moments([-1, -999])).n_samples_seen_ == 18
    with pytest.raises(InputError, match="different na_values"):
        marked + unmarked
    marked.save("a.npz")
    unmarked.save("b.npz")
    assert "different na_values" in cli("fit", "a.npz", "b.npz", "-o", "m.npz", code=2).output
