"""The methods of PCA that show its model in other forms. None of them reads any data."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from streampca.api.arguments import resources_of
from streampca.api.fitted_state import FittedState
from streampca.core.model.model import Model
from streampca.core.tiles import Array
from streampca.engine.resources import require
from streampca.errors import InputError, StreamPCAError
from streampca.jobs.loadings.labels import labelled, maps
from streampca.jobs.prepared import prepared_for
from streampca.report import markup
from streampca.results import matrices
from streampca.results.truncation import truncated

_NOTEBOOK_COMPONENTS = 10  # as many as fit on a screen with the cell that made them


class Views(FittedState):
    """The part of `PCA` that derives things from the model alone."""

    def truncate(self, k: int | float | None = None) -> Self:
        """Return a new estimator with the first components, equal to a fit with that many.

        It holds the model alone, without the features × features sums that `partial_fit` goes on
        from. That makes it the one to pickle or to serve. A model that `missing="model"` fitted
        through gaps cannot lose components, because each depends on how many there are.

        Above 400 features the limit of Q rests on estimates of the discarded variances, so it may
        differ a little from that of a new fit: by about 1% with the iterative solver.

        Parameters
        ----------
        k : int or float, optional
            A count, or a fraction of the data's variance. By default all the components.

        Returns
        -------
        PCA
            A fitted estimator.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> import streampca
        >>> pca = streampca.PCA().fit(load_iris().data)
        >>> pca.truncate(0.95).n_components_
        2
        """
        fitted = self.model_
        fitted = truncated(fitted, len(fitted.model.components) if k is None else k)
        smaller: Self = clone(self).set_params(**asdict(fitted.options))
        smaller.model_ = fitted
        return smaller

    def affine(self) -> tuple[Array, Array]:
        """Return `W` and `b`, such that `x @ W + b` is `transform(x)`.

        Scaling and whitening are folded in. The rows must be complete, hold just the features in
        their fitted order, and have gone through any `preprocess`. Where the means are far larger
        than the spread, the sum cancels, so use it in float64. A model with `clip` is refused.

        Returns
        -------
        W : ndarray of shape (n_features, n_components)
        b : ndarray of shape (n_components,)

        Examples
        --------
        >>> import numpy as np, streampca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> pca = streampca.PCA(2, standardize=True, whiten=True).fit(X)
        >>> W, b = pca.affine()
        >>> np.allclose(X @ W + b, pca.transform(X))
        True
        """
        fitted = self.model_
        if fitted.options.clip is not None:
            raise InputError(
                f"This model caps each standardised value (clip={fitted.options.clip:g}), which no "
                "affine map can do. Use transform, or fit without clip."
            )
        matrix = prepared_for(fitted).projection(np.dtype(np.float64)).matrix.copy()
        return matrix, -(fitted.model.mean @ matrix) - fitted.model.mean_rest @ matrix

    def loadings(self, kind: str = "weight") -> Any:
        """Return what each component means in terms of the features, with their labels.

        Parameters
        ----------
        kind : {"weight", "correlation", "regression", "contribution"}, default="weight"
            "weight" is `components_`. "correlation" is that of each feature with each score in
            the fitted rows. "regression" is a feature's change, in its own units, for one
            standard deviation of the score. "contribution" is each feature's share of a
            component; the shares add up to 1. The features are those that the fit saw: after
            `preprocess` and `clip`, and with gaps filled.

        Returns
        -------
        pandas.DataFrame, xarray.DataArray or xarray.Dataset
            A table of features by components, or one map for each component where the features
            lie on a grid. Several variables give a Dataset. NaN marks a feature that never had a
            value, a correlation with something that does not vary, and the correlation and
            regression of a feature of weight 0.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> import streampca
        >>> pca = streampca.PCA(2, standardize=True).fit(load_iris(as_frame=True).data)
        >>> pca.loadings("correlation").round(2)  # doctest: +NORMALIZE_WHITESPACE
                            pc1   pc2
        feature
        sepal length (cm)  0.89  0.36
        sepal width (cm)  -0.46  0.88
        petal length (cm)  0.99  0.02
        petal width (cm)   0.96  0.06
        """
        return labelled(self._as_fitted(), kind)

    def component_maps(self) -> Any:
        """Return the components on the grid that was fitted.

        Returns
        -------
        xarray.DataArray or xarray.Dataset
            One map for each component, with NaN where a cell never had a value. Several variables
            give a Dataset.

        Examples
        --------
        >>> import numpy as np, streampca, xarray
        >>> values = np.random.default_rng(0).normal(size=(30, 4, 5))
        >>> field = xarray.DataArray(values, dims=("time", "lat", "lon"))
        >>> dict(streampca.PCA(2).fit(field).component_maps().sizes)
        {'component': 2, 'lat': 4, 'lon': 5}
        """
        return maps(self._as_fitted(), "weight")

    def get_covariance(self) -> Array:
        """Return the covariance that the model stands for under probabilistic PCA.

        Like `score`, it is that of the scaled rows, and `whiten` does not change it.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            Each component's variance along it, and `noise_variance_` in every other direction.
            It is zero for a feature that never had a value.

        Examples
        --------
        >>> import numpy as np, streampca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> np.allclose(streampca.PCA().fit(X).get_covariance(), np.cov(X.T))
        True
        """
        return matrices.covariance(self._model_if_its_square_fits())

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance()`. It is an error if there is none.

        Returns
        -------
        ndarray of shape (n_features, n_features)

        Examples
        --------
        >>> import numpy as np, streampca
        >>> pca = streampca.PCA(2).fit(np.random.default_rng(0).normal(size=(100, 5)))
        >>> np.allclose(pca.get_precision() @ pca.get_covariance(), np.eye(5))
        True
        """
        return matrices.precision(self._model_if_its_square_fits())

    def _repr_html_(self) -> str:
        """Show the first components in a notebook."""
        heading = markup.paragraph(repr(self))
        if not self.__sklearn_is_fitted__():
            return heading + markup.paragraph("Not fitted yet.")
        try:
            return heading + markup.overview(self.model_, _NOTEBOOK_COMPONENTS)
        except StreamPCAError as refusal:
            return heading + markup.paragraph(f"No model yet: {refusal}")

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """Have a notebook prefer that to scikit-learn's diagram."""
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _model_if_its_square_fits(self) -> Model:
        """Return the model, unless a features × features matrix is past the memory limit."""
        fitted = self._as_fitted()
        width = fitted.schema.width
        require(8 * width**2, resources_of(self).memory, f"A {width:,} × {width:,} matrix")
        return fitted.model
