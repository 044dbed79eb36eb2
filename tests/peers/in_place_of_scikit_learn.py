"""A pytest plugin that puts our PCA in place of scikit-learn's, for scikit-learn's own tests."""

import re

import pytest
import sklearn.decomposition

import streampca

# The tests that must fail, by the start of their names, and why.
DIFFERENCES = {
    r"test_sparse_pca_solver_error\[": "Sparse input works whatever svd_solver says.",
    r"test_n_components_mle_error\[": '"mle" works whatever svd_solver says.',
    r"test_pca_validation\[arpack": "ARPACK's limit of one component fewer does not apply.",
    r"test_n_components_none\[.*arpack": "ARPACK's limit of one component fewer does not apply.",
    r"test_pca_validation\[auto": "It is refused, but the message names no svd_solver and no 0.",
    r"test_pca_svd_solver_auto\[": "It reads a private attribute. Ours is solver_.",
    r"test_pca_score3": "n_components=0 is refused.",
    r"test_pca_score\[": "Whitening does not change the likelihood.",
    r"test_pca_dtype_preservation\[": "Attributes are float64, to keep the accuracy promise.",
}


def pytest_configure():
    """Change the import, before the tests make it."""
    sklearn.decomposition.PCA = streampca.PCA


def pytest_collection_modifyitems(items):
    """Expect each deliberate difference, so that the run also fails when one has gone."""
    for item in items:
        for pattern, reason in DIFFERENCES.items():
            if re.match(pattern, item.name):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
