"""The raster recipe on a large GeoTIFF: its peak memory, and what the labels of pixels cost.

Each command is a process of its own with the default settings, so libraries count too.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

BANDS, WIDTH, TILE, NODATA = 16, 8192, 256, -9999
TARGET_BYTES, TARGET_SHARE = 512e6, 0.1


def generate(path, gigabytes):
    """Write correlated float32 bands in tiles, with a border of nodata."""
    import rasterio
    from rasterio.windows import Window

    height = TILE * max(round(gigabytes * 2**30 / (4 * BANDS * WIDTH * TILE)), 1)
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(BANDS, BANDS)) * 0.7 ** np.arange(BANDS)
    pixels = mixing.astype(np.float32) @ rng.standard_normal((BANDS, TILE * WIDTH), np.float32)
    stripe = pixels.reshape(BANDS, TILE, WIDTH)
    stripe[:, :, :100] = NODATA
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_600_000)}
    layout = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "bigtiff": "yes"}
    profile = {"dtype": "float32", "nodata": NODATA, **place, **layout}
    with rasterio.open(path, "w", "GTiff", WIDTH, height, BANDS, **profile) as file:
        for top in range(0, height, TILE):
            file.write(stripe, window=Window(0, top, WIDTH, TILE))


def measure(*words):
    """Run a command of streampca, and return its seconds and its peak resident bytes."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "streampca", *map(str, words)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"streampca {words[0]} failed.")
    return time.perf_counter() - start, 1024 * usage.ru_maxrss


def seconds_for_labels(scene):
    """Return how long it takes to work out y and x for every pixel, as a table of scores needs."""
    from streampca.data.options import Input
    from streampca.formats.opening import open_source

    source, step = open_source(Input(str(scene))), TILE * WIDTH // 2
    source.labels.recipe(source.labels.own, 0, 1)()  # imports Arrow
    start = time.perf_counter()
    for first in range(0, source.rows, step):
        source.labels.recipe(source.labels.own, first, min(first + step, source.rows))()
    return time.perf_counter() - start


def main():
    """Print each figure beside its target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--folder", help="Where the files go. They take twice the raster's size.")
    parser.add_argument("--generate", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.generate:
        return generate(options.generate, options.gigabytes)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        scene, model = folder / "scene.tif", folder / "bands.npz"
        # A child starts with the peak of its parent, which must therefore stay small.
        generating = ["--generate", scene, "--gigabytes", str(options.gigabytes)]
        subprocess.run([sys.executable, "-m", "benchmarks.rasters", *generating], check=True)
        print(f"{scene.stat().st_size / 1e9:.2f} GB, {BANDS} bands, {os.cpu_count()} cores")
        runs = {"fit": measure("fit", scene, "--missing", "drop", "-k", 5, "-o", model)}
        for output in ("cube.zarr", "cube.nc", "bare.npy"):
            runs[output] = measure("transform", model, scene, "-o", folder / output)
            (shutil.rmtree if output.endswith(".zarr") else os.remove)(folder / output)
        for what, (seconds, peak) in runs.items():
            print(
                f"{what:10}{seconds:6.1f} s{peak / 1e6:6.0f} MB (target {TARGET_BYTES / 1e6:.0f})"
            )
        share = seconds_for_labels(scene) / runs["bare.npy"][0]
        print(f"labels of all pixels: {share:.1%} of a transform (target {TARGET_SHARE:.0%})")


if __name__ == "__main__":
    main()
