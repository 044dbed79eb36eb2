"""Embeddings as PyTorch, Hugging Face's datasets and Lance hold them."""

import os
import re
import runpy
from pathlib import Path

os.environ["HF_DATASETS_OFFLINE"] = os.environ["HF_HUB_OFFLINE"] = "1"

import datasets
import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from torch.utils.data import DataLoader

import streampca
from streampca import PCA, StreamPCAError
from tests.reference import assert_right, centred, correlated

X = correlated(3000, 6)
TABLE = pa.table({"doc_id": range(len(X)), "embedding": list(X)})
MODEL = PCA(3).fit(X)
SCORES = centred(X) @ MODEL.components_.T


def assert_rows(data, rows):
    """Check that some data is these rows of X, in this order."""
    assert_right(PCA(3).fit(data), X[rows])
    np.testing.assert_allclose(np.asarray(MODEL.transform(data)), SCORES[rows], atol=1e-11)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_tensor_that_needs_gradients_is_read(dtype):
    tensor = torch.tensor(X, dtype=dtype, requires_grad=True)
    expected = MODEL.transform(tensor.detach().double().numpy())
    safetensors.torch.save_file({"x": tensor}, "x.safetensors")
    rows = [{"doc_id": str(row), "embedding": each} for row, each in enumerate(tensor.detach())]
    for data in (tensor, iter(tensor.split(700)), DataLoader(rows, 700), "x.safetensors"):
        np.testing.assert_allclose(np.asarray(MODEL.transform(data)), expected, atol=1e-5)


def test_a_pickled_tensor_is_refused():
    torch.save(torch.tensor(X), "x.pt")
    with pytest.raises(StreamPCAError, match="is a PyTorch file.*safetensors"):
        PCA(2).fit("x.pt")


def shifted(rows):
    return {"embedding": np.array(rows["moved"]) - 1}


VIEWS = {
    "whole": lambda data: data,
    "shuffled": lambda data: data.shuffle(seed=1),
    "selected": lambda data: data.select(range(2999, 0, -3)),
    "filtered": lambda data: data.filter(lambda row: row["doc_id"] % 7 == 0).shuffle(seed=2),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_dataset_is_read_with_its_selection_and_order(view):
    datasets.Dataset(TABLE).save_to_disk("saved", num_shards=3)
    data = VIEWS[view](datasets.load_from_disk("saved"))
    rows = list(data["doc_id"])
    for form in (data, data.with_format("torch"), data["embedding"], data.to_iterable_dataset()):
        assert_rows(form, rows)
    MODEL.write_scores(streampca.open(data, keep="doc_id"), "s.parquet")
    assert pq.read_table("s.parquet")["doc_id"].to_pylist() == rows
    assert_rows("saved", slice(None))  # which may hold cache files by now


def test_a_format_chooses_the_columns_and_a_transform_makes_them():
    data = datasets.Dataset(TABLE.append_column("moved", pa.array(list(X + 1))))
    assert_rows(data.with_format("numpy", columns=["embedding"]), slice(None))
    assert_rows(data.with_transform(shifted), slice(None))


def test_splits_are_not_mixed():
    splits = datasets.Dataset(TABLE).train_test_split(0.2, shuffle=False)
    splits.save_to_disk("saved")
    for data in (splits, "saved"):
        with pytest.raises(StreamPCAError, match="holds the splits train, test"):
            PCA(2).fit(data)
    assert_rows("saved/test", slice(2400, None))


def test_lance_is_read_as_a_dataset_a_scanner_and_a_reader():
    dataset = lance.write_dataset(TABLE, "x.lance")
    assert_rows(dataset, slice(None))
    assert_rows(dataset.scanner(filter="doc_id >= 1000"), slice(1000, None))
    assert_right(PCA(3).fit(dataset.scanner().to_reader()), X)


def test_the_example_finds_most_neighbours_with_faiss(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples/vector_search.py")
    assert re.search(r"128 +256  0\.9", capsys.readouterr().out)
