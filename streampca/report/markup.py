"""A model as HTML. Every piece of text goes through `escape` here."""

from collections.abc import Container, Iterable, Sequence
from html import escape

import numpy as np

from streampca.core.tiles import Array
from streampca.report.features import named_features
from streampca.results.model import FittedModel
from streampca.results.variances import counts_reaching, sampling_errors

_LOADINGS_NAMED = 3  # as many as fit on one line of the table


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, numeric: Container[int]) -> str:
    """Return a table of text, which scrolls if it is too wide. `numeric` columns align right."""
    head = _table_row("th", header, numeric)
    body = "".join(_table_row("td", row, numeric) for row in rows)
    return (
        f'<div style="overflow-x:auto"><table><thead>{head}</thead><tbody>{body}</tbody></table>'
        "</div>"
    )


def paragraph(text: str) -> str:
    """Return a paragraph of text."""
    return f"<p>{escape(text)}</p>"


def overview(fitted: FittedModel, most_rows: int) -> str:
    """Return a line on how the model was fitted, and a table of its first components."""
    return facts(fitted) + variances(fitted, most_rows)


def facts(fitted: FittedModel) -> str:
    """Return a line on how the model was fitted."""
    model, options, summary = fitted.model, fitted.options, fitted.summary()
    share = model.explained_variance_ratio.sum()
    rows = f"{summary['n_samples']:,} rows"
    if summary["sample_dims"]:
        rows += f" along {', '.join(summary['sample_dims'])}"
    always = [
        rows,
        f"{fitted.schema.width:,} features",
        f"k = {len(model.components):,}, holding {share:.1%} of the variance",
    ]
    applies = {
        "standardised": options.standardize,
        "not centred": not options.center,
        "whitened": options.whiten,
        f"{model.rows_dropped:,} rows dropped": model.rows_dropped > 0,
        f"{model.cells_filled:,} cells filled": model.cells_filled > 0,
    }
    return paragraph(" · ".join(always + [fact for fact, is_true in applies.items() if is_true]))


def variances(fitted: FittedModel, most_rows: int) -> str:
    """Return a table of the first components, with their largest loadings if those have names."""
    model, named = fitted.model, named_features(fitted.schema)
    ratios, errors, count = (
        model.explained_variance_ratio,
        sampling_errors(model),
        len(model.components),
    )
    header = ["component", "variance", "± error", "share", "cumulative"]
    rows = [
        [
            f"pc{index + 1}",
            f"{model.explained_variance[index]:.6g}",
            f"{errors[index]:.2g}",
            f"{ratios[index]:.2%}",
            f"{ratios[: index + 1].sum():.2%}",
        ]
        for index in range(min(count, most_rows))
    ]
    if len(named):
        header.append("largest loadings")
        for row, axis in zip(rows, model.components, strict=False):
            row.append(_largest(fitted, axis, named))
    remarks = [f"… and {count - most_rows:,} more."] if count > most_rows else []
    highest = {k: share for share, k in counts_reaching(model).items() if k}
    reached = [f"{share:.0%} with k = {k:,}" for k, share in highest.items()]
    if reached:
        remarks.append(f"The share reaches {', '.join(reached)}.")
    return table(header, rows, numeric=range(1, 5)) + (
        paragraph(" ".join(remarks)) if remarks else ""
    )


def _largest(fitted: FittedModel, axis: Array, named: Array) -> str:
    largest = named[np.argsort(-np.abs(axis[named]))[:_LOADINGS_NAMED]]
    return ", ".join(
        f"{fitted.schema.label(feature)} ({axis[feature]:+.2f})" for feature in largest
    )


def _table_row(tag: str, cells: Sequence[str], numeric: Container[int]) -> str:
    html = ""
    for column, cell in enumerate(cells):
        side = "right" if column in numeric else "left"
        html += f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
    return f"<tr>{html}</tr>"
