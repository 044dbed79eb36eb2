"""Pictures of a fitted PCA. Each takes Matplotlib axes, or makes some, and returns them.

Components count from 1, as in pc1. Those that show rows read X once, in bounded memory.
"""

from collections.abc import Sequence
from typing import Any

from streampca.api.estimator import PCA
from streampca.errors import InputError
from streampca.fs.failures import extra
from streampca.jobs.sample import Sample, sample

with extra("plot", "streampca.plot"):
    from streampca.report import figures

__all__ = ["biplot", "loadings", "outliers", "scores", "scree"]


def scree(pca: PCA, *, ax: Any = None) -> Any:
    """Each component's share of the variance, and the running total."""
    return figures.scree(_axes(ax), pca._fitted())


def loadings(pca: PCA, component: int = 1, *, top: int = 20, ax: Any = None) -> Any:
    """The features that weigh most in one component."""
    return figures.loadings(_axes(ax), pca._fitted(), component, top)


def scores(
    pca: PCA, X: Any, components: Sequence[int] = (1, 2), *, max_points: int = 5000, ax: Any = None
) -> Any:
    """Two components' scores, of rows drawn evenly from all of X."""
    drawn = _sample(pca, X, _pair(components), max_points)
    return figures.scores(_axes(ax), pca._fitted(), drawn, components)


def biplot(
    pca: PCA,
    X: Any,
    components: Sequence[int] = (1, 2),
    *,
    top: int = 8,
    max_points: int = 5000,
    ax: Any = None,
) -> Any:
    """The scores, with an arrow for each of the features that they show best."""
    drawn = _sample(pca, X, _pair(components), max_points)
    return figures.biplot(_axes(ax), pca._fitted(), drawn, components, top)


def outliers(
    pca: PCA, X: Any, *, alpha: float = 0.01, max_points: int = 5000, ax: Any = None
) -> Any:
    """T² against Q with their limits, for a sample of the rows and the worst of them all."""
    drawn = _sample(pca, X, (), max_points, alpha)
    return figures.outliers(_axes(ax), drawn)


def _sample(pca: PCA, X: Any, components: Sequence[int], size: int, alpha: float = 0.01) -> Sample:
    return sample(pca._fitted(), pca._checked(X), pca._resources(), components, size, alpha)


def _pair(components: Sequence[int]) -> Sequence[int]:
    if not isinstance(components, Sequence) or len(components) != 2:
        raise InputError(f"components must be two numbers, such as (1, 2), not {components!r}.")
    return components


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
