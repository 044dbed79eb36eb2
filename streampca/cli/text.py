"""Results as a person reads them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from streampca.engine.resources import format_bytes
from streampca.errors import listed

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


def partitions(result: Result) -> str:
    counts = (f"{result[key]:,} {key}" for key in ("added", "replaced", "removed", "unchanged"))
    return f"Partitions: {', '.join(counts)}; {result['read']:,} to read"


def updated(result: Result) -> str:
    moves = (
        f"pc{axis['component']} has swapped places: it was pc{axis['was']}"
        if axis["change"] == "swapped"
        else f"pc{axis['component']} has rotated by {axis['degrees']:.0f} degrees"
        for axis in result["axes"]
    )
    return "\n".join([partitions(result).replace("to read", "read"), *moves, model(result)])


def drift(result: Result) -> str:
    angles = [f"{angle:.1f}" for angle in result["principal_angles"]]
    judged = [f"{count}: {angle:.1f}" for count, angle in result["judged_angles"].items()]
    rows = [(f["name"], f"{f['shift']:+.3f}", f"{f['spread']:.3f}") for f in result["features"][:5]]
    lines = [
        f"Drift: {'; '.join(result['reasons'])}." if result["drifted"] else "No drift.",
        "",
        f"Largest shift of a mean: {result['mean_shift']:.3g} standard deviations",
        f"Variance explained by the reference: {result['explained_current']:.1%} "
        f"(of its own rows: {result['explained_reference']:.1%})",
        f"Principal angles in degrees: {listed(angles, 20)}",
        f"Judged, by number of leading components: {listed(judged, 20) or 'none (no clear gap)'}",
        "",
        table(("feature", "mean shift", "spread ratio"), rows),
    ]
    return "\n".join(lines)
