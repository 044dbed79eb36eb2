"""A model as HTML. Every piece of text goes through `escape` here."""

from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from streampca.results.model import FittedModel

_LOADINGS_NAMED = 3  # as many as fit on one line of the table


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table of text."""
    body = "".join(_table_row("td", row) for row in rows)
    return f"<table><thead>{_table_row('th', header)}</thead><tbody>{body}</tbody></table>"


def paragraph(text: str) -> str:
    """Return a paragraph of text."""
    return f"<p>{escape(text)}</p>"


def overview(fitted: FittedModel, most_rows: int) -> str:
    """Return a line on how the model was fitted, and a table of its first components."""
    count = len(fitted.model.components)
    header = ("component", "variance", "share", "cumulative", "largest loadings")
    rows = (_component_row(fitted, index) for index in range(min(count, most_rows)))
    html = paragraph(" · ".join(_facts(fitted))) + table(header, rows)
    if count > most_rows:
        html += paragraph(f"… and {count - most_rows:,} more")
    return html


def _facts(fitted: FittedModel) -> list[str]:
    model, options, summary = fitted.model, fitted.options, fitted.summary()
    share = model.explained_variance_ratio.sum()
    rows = f"{summary['n_samples']:,} rows"
    if summary["sample_dims"]:
        rows += f" along {', '.join(summary['sample_dims'])}"
    facts = [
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
    return facts + [fact for fact, is_true in applies.items() if is_true]


def _component_row(fitted: FittedModel, index: int) -> list[str]:
    model = fitted.model
    axis, ratios = model.components[index], model.explained_variance_ratio
    largest = np.argsort(-np.abs(axis))[:_LOADINGS_NAMED]
    return [
        f"pc{index + 1}",
        f"{model.explained_variance[index]:.6g}",
        f"{ratios[index]:.2%}",
        f"{ratios[: index + 1].sum():.2%}",
        ", ".join(f"{fitted.schema.label(feature)} ({axis[feature]:+.2f})" for feature in largest),
    ]


def _table_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
