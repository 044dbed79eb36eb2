"""Fit on SLURM nodes through dask-jobqueue. Run it on the login node, again if it is cut off.

python on_slurm.py /scratch/data.zarr /scratch/model.npz
"""

import sys

from dask_jobqueue import SLURMCluster
from distributed import Client

import streampca

if __name__ == "__main__":
    data, model = sys.argv[1:]
    # Workers must reach the scheduler, so it listens on the cluster's network; its pages do not.
    with (
        SLURMCluster(
            cores=16,
            processes=4,
            memory="32GB",
            walltime="01:00:00",
            scheduler_options={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(jobs=8)
        client.wait_for_workers(1)
        streampca.PCA(16, checkpoint=f"{model}.checkpoint").fit(data).save(model)
