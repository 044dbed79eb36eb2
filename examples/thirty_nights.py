"""Thirty nights of a scheduled job: a late correction on night 12 and a drift from night 24."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streampca

rng = np.random.default_rng(0)
mixing = rng.standard_normal((3, 8)) * [[4], [2], [1]]


def deliver(folder, night, name="part"):
    readings = rng.standard_normal((2000, 3)) @ mixing + 0.3 * rng.standard_normal((2000, 8))
    readings[:, 5] += 4.0 * (night >= 24)  # a sensor slips
    partition = Path(folder, f"events/day=2025-01-{night:02}")
    shutil.rmtree(partition, ignore_errors=True)
    partition.mkdir(parents=True)
    table = pa.table({f"sensor{at}": column for at, column in enumerate(readings.T)})
    pq.write_table(table, partition / f"{name}.parquet")
    return partition


with tempfile.TemporaryDirectory() as folder:
    pca = streampca.PCA(3, standardize=True)
    print("night  added  replaced  removed  outliers  drift")
    for night in range(1, 31):
        today = deliver(folder, night)
        if night == 12:
            deliver(folder, 9, "corrected")
        verdict = ""
        if night > 1:  # judge today's rows by last night's model, before they enter it
            flagged = float(pca.outlier_scores(today).outlier.mean())
            reasons = streampca.drift(pca, today).reasons
            verdict = f"{flagged:8.1%}  {reasons[0] if reasons else '-'}"
        changes = streampca.update(f"{folder}/state", f"{folder}/events", pca, window=14).changes_
        print(f"{night:5}  {changes.added:5}  {changes.replaced:8}  {changes.removed:7}  {verdict}")
