"""What a table's own labels add to the time of a transform.

python -m benchmarks.table_labels [--rows N]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import streampca

TARGET = 0.1
_WIDTH, _COMPONENTS, _RUNS = 56, 8, 5


def store(frame: pd.DataFrame, path: Path, *, labelled: bool) -> None:
    """Write a frame with or without its index."""
    if path.suffix == ".parquet":
        frame.to_parquet(path, index=labelled, row_group_size=100_000)
    else:  # pandas takes minutes over this
        pl.from_pandas(frame, include_index=labelled).write_csv(path)


def main() -> None:
    """Print a line for each kind of input and of output."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=600_000)
    rows = parser.parse_args().rows
    values = np.random.default_rng(0).normal(size=(rows, _WIDTH)).astype(np.float32)
    index = pd.Index([f"sample-{row:09}" for row in range(rows)], name="rownames")
    frame = pd.DataFrame(values, index).add_prefix("x")
    pca = streampca.PCA(_COMPONENTS).fit(frame)
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("parquet", "csv"):
            paths = [Path(folder, f"{name}.{kind}") for name in ("plain", "labelled")]
            for path, labelled in zip(paths, (False, True), strict=True):
                store(frame, path, labelled=labelled)
            best = dict.fromkeys(paths, np.inf)
            for path in paths * _RUNS:  # in turns, so that a busy moment slows both
                started = time.perf_counter()
                pca.write_scores(path, Path(folder, f"scores.{kind}"), overwrite=True)
                best[path] = min(best[path], time.perf_counter() - started)
            without, with_labels = best.values()
            print(
                f"{kind} to {kind}: {with_labels:.3f} s with text labels, {without:.3f} s without. "
                f"They take {1 - without / with_labels:.0%} (target: at most {TARGET:.0%})"
            )


if __name__ == "__main__":
    main()
