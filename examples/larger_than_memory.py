"""The main job: write a Zarr array four times the memory limit, fit it, and write its scores."""

import argparse
import subprocess
import sys
import tempfile

import numpy as np
import zarr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=1_000_000, help="of 128 float32 columns")
rows, width, chunk = parser.parse_args().rows, 128, 16_384

with tempfile.TemporaryDirectory() as folder:
    data = zarr.create_array(
        f"{folder}/data.zarr", shape=(rows, width), chunks=(chunk, width), dtype="float32"
    )
    print(f"Writing {data.nbytes / 1e6:.0f} MB: 8 hidden factors and noise, around 1,000.")
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((8, width)) * 0.7 ** np.arange(8)[:, None]
    for start in range(0, rows, chunk):
        size = min(chunk, rows - start)
        noise = 0.1 * rng.standard_normal((size, width))
        data[start : start + size] = 1000 + rng.standard_normal((size, 8)) @ factors + noise

    for command in (
        "fit data.zarr -k 10 -o model.npz --memory-limit 128MB",
        "transform model.npz data.zarr -o scores.zarr --memory-limit 128MB",
    ):
        print(f"\n$ streampca {command}", flush=True)
        subprocess.run(
            [sys.executable, "-m", "streampca", *command.split()], cwd=folder, check=True
        )
