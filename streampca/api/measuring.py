"""The methods of PCA that measure how well rows fit the model."""

from typing import Any

from streampca.api.arguments import resources_of
from streampca.api.fitted_state import FittedState
from streampca.core.row_statistics.statistic import DEFAULT_ALPHA
from streampca.jobs import row_statistics


class Measuring(FittedState):
    """The part of `PCA` that gives likelihoods and finds outliers."""

    def score_samples(self, X: Any) -> Any:
        """Return the log-likelihood of each row under probabilistic PCA.

        Parameters
        ----------
        X : data of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        array of shape (n_samples,)
            The log-likelihoods of the scaled rows, lazy if X is.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> import streampca
        >>> X = load_iris().data
        >>> streampca.PCA(2).fit(X).score_samples(X[:3]).round(2)
        array([-1.78, -2.18, -1.75])
        """
        return row_statistics.log_likelihood(self.model_, self._checked(X), resources_of(self))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of the rows.

        Parameters
        ----------
        X : data of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean over the rows that can be scored.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> import streampca
        >>> X = load_iris().data
        >>> round(streampca.PCA(2).fit(X).score(X), 2)
        -2.7
        """
        return row_statistics.mean_log_likelihood(self.model_, self._checked(X), resources_of(self))

    def outlier_scores(self, X: Any, alpha: float = DEFAULT_ALPHA) -> row_statistics.Outliers:
        """Measure how far each row lies along the components, and away from them.

        Parameters
        ----------
        X : data of shape (n_samples, n_features)
            The rows.
        alpha : float, default=0.01
            The share of new Gaussian rows that pass each limit by chance.

        Returns
        -------
        Outliers
            Hotelling's `t2` and the residual `q`, their limits, `outlier` and `contributions`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> import streampca
        >>> X = load_iris().data
        >>> pca = streampca.PCA(2).fit(X)
        >>> pca.outlier_scores([[5.0, 3.4, 1.5, 0.2], [5.0, 3.4, 1.5, 2.5]]).outlier
        array([False,  True])
        """
        return row_statistics.outliers(self.model_, self._checked(X), resources_of(self), alpha)
