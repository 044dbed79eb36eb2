"""The measured peak of a transform stays within the memory limit, for each sink."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import zarr

from streampca import PCA
from tests.memory import peak_bytes


def peak_of_transform(data, output, flags):
    suffix = output.partition(".")[2]
    np.save("small.npy", np.eye(9, 3))
    PCA(2).fit("small.npy").save("small.npz")
    return peak_bytes(
        f"transform m.npz {data} -o {output} {flags}",
        warm_up=f"transform small.npz small.npy -o warm.{suffix}",
    )


@pytest.mark.parametrize("output", ["s.zarr", "s.npy", "s.parquet", "s.csv"])
def test_many_rows(output):
    rows = 100_000 if output == "s.csv" else 400_000  # either way more than the limit
    data = np.random.default_rng(0).integers(-99, 99, (rows, 32), np.int8)
    np.save("x.npy", data)
    pca = PCA(32).fit(data[:999])
    pca.save("m.npz")
    assert peak_of_transform("x.npy", output, "--memory-limit 48MB") <= 48e6
    readers = {"s.zarr": zarr.load, "s.npy": np.load, "s.parquet": pd.read_parquet}
    scores = np.asarray(readers.get(output, pd.read_csv)(output))
    np.testing.assert_allclose(scores, (data - pca.mean_) @ pca.components_.T, atol=1e-10)


@pytest.mark.parametrize(("output", "rows"), [("back.parquet", 600), ("back.csv", 20)])
def test_sixty_thousand_columns(cli, output, rows):
    rng = np.random.default_rng(0)
    pca = PCA(2).fit(rng.normal(size=(5, 60_000)))
    pca.save("m.npz")
    scores = rng.normal(size=(rows, 2))
    np.save("s.npy", scores)
    assert peak_of_transform("s.npy", output, "--inverse --memory-limit 256MB") <= 256e6
    chosen = [0, 31_234, 59_999]
    if output == "back.csv":
        found = np.loadtxt(output, delimiter=",", skiprows=1, usecols=chosen)
    else:
        found = pq.ParquetFile(output).read([f"x{column}" for column in chosen]).to_pandas()
        words = ("transform", "m.npz", "s.npy", "-o", "b.parquet", "--inverse")
        assert ".npy or .zarr" in cli(*words, "--memory-limit", "128MB", code=2).stderr
    expected = scores @ pca.components_[:, chosen] + pca.mean_[chosen]
    np.testing.assert_allclose(found, expected, atol=1e-12)
