"""The row statistics by name. A new one is a `Prepare` function and a line here, or `register`."""

from streampca.core.row_statistics import likelihood, outliers
from streampca.core.row_statistics.statistic import Prepare
from streampca.errors import InputError, listed

_STATISTICS: dict[str, Prepare] = {
    "outliers": outliers.prepare,
    "log_likelihood": likelihood.prepare,
}


def register(name: str, prepare: Prepare) -> None:
    """Make a statistic available by name to the jobs that write and sample rows."""
    if name in _STATISTICS:
        raise InputError(f'There is a row statistic named "{name}" already.')
    _STATISTICS[name] = prepare


def find(name: str) -> Prepare:
    """Return the function that prepares the statistic of this name."""
    if name not in _STATISTICS:
        raise InputError(f'There is no row statistic "{name}", only {listed(list(_STATISTICS))}.')
    return _STATISTICS[name]
