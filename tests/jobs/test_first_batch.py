"""What partial_fit learns from its first batch."""

import numpy as np
import pyarrow as pa

from streampca import PCA


def test_a_column_of_nulls_in_the_first_batch_is_a_feature_with_gaps():
    first, second, third = np.random.default_rng(0).normal(size=(3, 10))
    pca = PCA(missing="mean").partial_fit(pa.table({"a": first, "c": pa.nulls(10)}))
    pca.partial_fit(pa.table({"a": second, "c": third}))
    filled = [np.append(first, second), np.append(np.full(10, third.mean()), third)]
    np.testing.assert_allclose(pca.explained_variance_, np.linalg.eigvalsh(np.cov(filled))[::-1])
