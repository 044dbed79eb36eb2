"""A checkpointed fit on a Dask cluster. With no argument it starts a local one.

python on_a_cluster.py tcp://scheduler:8786 /shared/scratch
"""

import sys
import tempfile

import numpy as np
import zarr
from distributed import Client

import streampca

if __name__ == "__main__":
    address, shared = [*sys.argv[1:], None, None][:2]
    local = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        Client(address, **({} if address else local)),
        tempfile.TemporaryDirectory(dir=shared) as folder,
    ):
        values = np.random.default_rng(0).standard_normal((200_000, 32)) / np.arange(1, 33)
        zarr.create_array(f"{folder}/data.zarr", data=values, chunks=(10_000, 32))

        # The active client is used with no setting.
        pca = streampca.PCA(4, checkpoint=f"{folder}/checkpoint").fit(f"{folder}/data.zarr")
        pca.write_scores(f"{folder}/data.zarr", f"{folder}/scores.zarr")
        print("Variances:", pca.explained_variance_.round(3))
