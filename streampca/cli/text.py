"""Results as a person reads them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from streampca.engine.resources import format_bytes
from streampca.io.features import listed

Result = Mapping[str, Any]
_MOST_ROWS = 50


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in (header, *rows)
    )
    return "\n".join(lines)


def _count(number: float, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _gaps(result: Result) -> list[str]:
    notes = {
        "rows_dropped": "Rows dropped for a gap",
        "cells_filled": "Cells filled with their column's mean",
        "empty_features": "Features left out because they are missing in every row",
    }
    return [f"{note}: {result[key]:,}" for key, note in notes.items() if result[key]]


def model(result: Result, most_rows: int | None = _MOST_ROWS) -> str:
    variances, ratios = result["explained_variance"], result["explained_variance_ratio"]
    rows = [
        (f"pc{at}", f"{variance:.7g}", f"{variance**0.5:.8g}", f"{ratio:.4%}", f"{total:.4%}")
        for at, (variance, ratio, total) in enumerate(
            zip(variances, ratios, accumulate(ratios), strict=True), 1
        )
    ]
    lines = [
        f"{_count(result['n_samples'], 'row')}, {_count(result['n_features'], 'feature')}, "
        f"{_count(len(rows), 'component')} ({result['solver']} solver, "
        f"{_count(result['passes'], 'pass', 'passes')})",
        *_gaps(result),
        "",
        table(("component", "variance", "std dev", "share", "cumulative"), rows[:most_rows]),
    ]
    if most_rows and len(rows) > most_rows:
        lines.append(f"... and {len(rows) - most_rows:,} more; see streampca inspect")
    return "\n".join(lines)


def inspection(result: Result) -> str:
    settings = {**result["options"], **result["reading"]}
    words = (
        f"{name}={listed(value) if isinstance(value, list) else value}"
        for name, value in settings.items()
    )
    names = [f"Features: {listed(result['feature_names'], 30)}"] if result["feature_names"] else []
    return "\n".join([model(result, None), "", *names, f"Options: {', '.join(words)}"])


def accumulated(result: Result) -> str:
    rows, features = _count(result["n_samples"], "row"), _count(result["n_features"], "feature")
    return "\n".join([f"Moments of {rows} and {features}", *_gaps(result)])


def written(result: Result) -> str:
    rows, columns = _count(result["n_samples"], "row"), _count(len(result["columns"]), "column")
    return f"Wrote {rows} and {columns} to {result['output']}"


def plan(result: Result) -> str:
    rows = "an unknown number of rows" if result["n_samples"] is None else None
    lines = [
        f"Input: {rows or _count(result['n_samples'], 'row')}, "
        f"{_count(result['n_features'], 'feature')}, {format_bytes(result['bytes'])}",
        *([f"Solver: {result['solver']}"] if "solver" in result else []),
        f"Passes: {result['passes']}, or more if accuracy needs them"
        if "solver" in result
        else f"Passes: {result['passes']}",
        f"Tasks: {result['tasks']:,}, {result['tasks_at_once']:,} at once in a process",
        f"Memory: {format_bytes(result['memory'])} of {format_bytes(result['memory_limit'])}",
    ]
    return "\n".join(lines)
