"""Pictures of a fitted PCA. Each takes Matplotlib axes, or makes some, and returns them.

Components count from 1, as in pc1. Those that show rows read X once, in bounded memory.
"""

from collections.abc import Sequence
from typing import Any

from streampca.api.arguments import checked_input, resources_of
from streampca.api.estimator import PCA
from streampca.core.row_statistics.statistic import DEFAULT_ALPHA
from streampca.errors import InputError
from streampca.fs.failures import extra
from streampca.jobs.project import scoring
from streampca.jobs.sample import DEFAULT_SIZE, Sample, sample
from streampca.results.model import FittedModel

with extra("plot", "streampca.plot"):
    from streampca.report import figures

__all__ = ["biplot", "loadings", "outliers", "scores", "scree"]


def scree(pca: PCA, *, ax: Any = None) -> Any:
    """Draw each component's share of the variance, and the running total.

    Parameters
    ----------
    pca : PCA
        A fitted estimator.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    return figures.scree(_axes(ax), pca.model_)


def loadings(pca: PCA, component: int = 1, *, top: int = 20, ax: Any = None) -> Any:
    """Draw the features that weigh most in one component.

    Parameters
    ----------
    pca : PCA
        A fitted estimator.
    component : int, default=1
        The component, counting from 1.
    top : int, default=20
        How many features to show.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    return figures.loadings(_axes(ax), pca.model_, component=component, top=top)


def scores(
    pca: PCA,
    X: Any,
    components: Sequence[int] = (1, 2),
    *,
    max_points: int = DEFAULT_SIZE,
    ax: Any = None,
) -> Any:
    """Draw the scores on two components, of rows drawn evenly from all of X.

    Parameters
    ----------
    pca : PCA
        A fitted estimator.
    X : data of shape (n_samples, n_features)
        The rows.
    components : pair of int, default=(1, 2)
        The components, counting from 1.
    max_points : int, default=5000
        The most rows to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = pca.model_
    drawn = _sample(pca, fitted, X, names=_pair_names(fitted, components), size=max_points)
    return figures.scores(_axes(ax), fitted, sample=drawn, components=components)


def biplot(
    pca: PCA,
    X: Any,
    components: Sequence[int] = (1, 2),
    *,
    top: int = 8,
    max_points: int = DEFAULT_SIZE,
    ax: Any = None,
) -> Any:
    """Draw the scores, with an arrow for each of the features that they show best.

    Parameters
    ----------
    pca : PCA
        A fitted estimator.
    X : data of shape (n_samples, n_features)
        The rows.
    components : pair of int, default=(1, 2)
        The components, counting from 1.
    top : int, default=8
        How many features get an arrow.
    max_points : int, default=5000
        The most rows to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = pca.model_
    drawn = _sample(pca, fitted, X, names=_pair_names(fitted, components), size=max_points)
    return figures.biplot(_axes(ax), fitted, sample=drawn, components=components, top=top)


def outliers(
    pca: PCA,
    X: Any,
    *,
    alpha: float = DEFAULT_ALPHA,
    max_points: int = DEFAULT_SIZE,
    ax: Any = None,
) -> Any:
    """Draw T² against Q with their limits, for a sample of the rows and the worst of them all.

    Parameters
    ----------
    pca : PCA
        A fitted estimator.
    X : data of shape (n_samples, n_features)
        The rows.
    alpha : float, default=0.01
        The false-alarm rate of each limit.
    max_points : int, default=5000
        The most rows to draw, besides the worst.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    drawn = _sample(pca, pca.model_, X, names=figures.OUTLIER_FIELDS, size=max_points, alpha=alpha)
    return figures.outliers(_axes(ax), drawn)


def _sample(
    pca: PCA,
    fitted: FittedModel,
    X: Any,
    *,
    names: Sequence[str],
    size: int,
    alpha: float | None = None,
) -> Sample:
    """Read X once, and return the named fields of some rows."""
    given = checked_input(pca, X, fitted.schema, fitted.reading)
    return sample(scoring(fitted, given, alpha), names, resources_of(pca), size=size)


def _pair_names(fitted: FittedModel, components: Sequence[int]) -> list[str]:
    """Return the names of two components' scores, after checking their numbers."""
    if not isinstance(components, Sequence) or len(components) != 2:
        raise InputError(f"components must be two numbers, such as (1, 2), not {components!r}.")
    fitted.check_components(components)
    return [fitted.score_names[number - 1] for number in components]


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
