"""Exact PCA for data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streampca.errors import DataWarning, StreamPCAError

if TYPE_CHECKING:
    from streampca.api.estimator import PCA, load
    from streampca.api.moments import Moments
    from streampca.api.monitoring import drift, update
    from streampca.api.reading import open

__version__ = "0.3.1"
__all__ = ["PCA", "DataWarning", "Moments", "StreamPCAError", "drift", "load", "open", "update"]

# Imported on first use: scikit-learn alone takes a second, and the CLI and workers never need it.
_HOMES = {
    "PCA": "api.estimator",
    "load": "api.estimator",
    "Moments": "api.moments",
    "open": "api.reading",
    "drift": "api.monitoring",
    "update": "api.monitoring",
}


def __getattr__(name: str) -> Any:
    """Import a public name when it is first asked for."""
    if name == "plot":
        return import_module("streampca.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'streampca' has no attribute {name!r}")
    return getattr(import_module(f"streampca.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
