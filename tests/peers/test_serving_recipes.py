"""A model served by FAISS, torch, ONNX, joblib and MLflow, by the recipes of the manual."""

import os

import joblib
import numpy as np
import pytest
import sklearn.decomposition

from streampca import PCA
from tests.reference import correlated

X = correlated(500, 32, decay=0.9, offset=0.5, dtype=np.float32)


@pytest.fixture
def pca():
    return PCA(8, standardize=True, whiten=True).fit(X)


def test_faiss_projects_and_searches(pca):
    import faiss

    W, b = pca.affine()
    project = faiss.LinearTransform(*W.shape, True)
    faiss.copy_array_to_vector(W.T.astype("float32").ravel(), project.A)
    faiss.copy_array_to_vector(b.astype("float32"), project.b)
    project.is_trained = True
    index = faiss.IndexPreTransform(project, faiss.IndexFlatL2(len(b)))
    index.add(X)

    scores = pca.transform(X)
    np.testing.assert_allclose(project.apply(X), scores, atol=1e-5)
    distances = np.linalg.norm(scores[:20, None] - scores, axis=2)
    np.testing.assert_array_equal(index.search(X[:20], 3)[1], distances.argsort()[:, :3])


def test_a_torch_layer(pca):
    import torch

    W, b = pca.affine()
    layer = torch.nn.Linear(*W.shape).requires_grad_(False)
    layer.load_state_dict({"weight": torch.from_numpy(W.T), "bias": torch.from_numpy(b)})

    np.testing.assert_allclose(layer(torch.from_numpy(X)).numpy(), pca.transform(X), atol=1e-5)


def test_an_onnx_graph(pca):
    import onnx
    import onnxruntime

    W, b = (array.astype("float32") for array in pca.affine())
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        pca (float[n, {len(W)}] x) => (float[n, {len(b)}] scores) {{ scores = Gemm(x, W, b) }}
    """)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (W, b), ("W", "b")))
    onnx.save(model, "pca.onnx")

    onnx.checker.check_model("pca.onnx", full_check=True)
    session = onnxruntime.InferenceSession("pca.onnx", providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"x": X})[0], pca.transform(X), atol=1e-5)


def test_joblib_stores_the_small_model_in_about_the_size_of_scikit_learns():
    rows = correlated(1000, 384, decay=0.9)
    pca = PCA(16).fit(rows)
    joblib.dump(pca.truncate(), "pca.joblib")

    joblib.dump(sklearn.decomposition.PCA(16).fit(rows), "theirs.joblib")
    assert os.path.getsize("pca.joblib") < 1.5 * os.path.getsize("theirs.joblib")
    for mmap_mode in (None, "r"):
        loaded = joblib.load("pca.joblib", mmap_mode)
        np.testing.assert_array_equal(loaded.transform(rows), pca.transform(rows))


def test_mlflow_stores_the_small_model_in_its_default_format(pca, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    import mlflow.sklearn
    import skops.io

    small = pca.truncate()
    trusted = skops.io.get_untrusted_types(data=skops.io.dumps(small))
    # Without the requirements, MLflow spends many seconds on guessing them.
    mlflow.sklearn.save_model(small, "pca", skops_trusted_types=trusted, pip_requirements=[])

    assert "model.skops" in os.listdir("pca")
    loaded = mlflow.sklearn.load_model("pca")
    assert loaded.model_.model_id == pca.model_.model_id
    np.testing.assert_array_equal(loaded.transform(X), pca.transform(X))
