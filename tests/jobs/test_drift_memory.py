"""drift stays within its memory limit on wide data."""

import numpy as np

from streampca import PCA
from tests.memory import peak_bytes

ROWS, WIDTH = 1500, 60_000


def test_the_peak_is_within_the_limit():
    rng = np.random.default_rng(0)
    patterns = rng.standard_normal((30, WIDTH), "f4") * 0.85 ** np.arange(30, dtype="f4")[:, None]
    noise = rng.standard_normal((100, WIDTH), "f4") / 10
    wide = np.lib.format.open_memmap("wide.npy", "w+", "f4", (ROWS, WIDTH))
    for start in range(0, ROWS, 100):
        wide[start : start + 100] = rng.standard_normal((100, 30), "f4") @ patterns
        wide[start : start + 100] += np.roll(noise, start, axis=1)
    wide.flush()
    PCA(10).fit(np.array(wide[:200])).save("wide.npz")
    np.save("small.npy", wide[:40, :600])
    PCA(3).fit("small.npy").save("small.npz")
    command = "drift wide.npz wide.npy --memory-limit 512MB"
    assert peak_bytes(command, warm_up="drift small.npz small.npy") < 512e6
