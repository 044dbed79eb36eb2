"""Results as a new AnnData in an .h5ad file. Needs h5py, but no anndata package."""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa

from streampca.core.tiles import Array
from streampca.data.label_columns import LabelColumns
from streampca.data.labels import RowLabels
from streampca.data.source import Part, log
from streampca.formats.arrays.groups.annotations import OBS_NAMES, VAR_NAMES
from streampca.fs.failures import extra
from streampca.fs.outputs.publishing import Result
from streampca.results import annotations
from streampca.sinks import h5ad_elements as elements
from streampca.sinks.pieces import Piece, each_opened
from streampca.sinks.protocol import CHUNK_BYTES, Layout, Results, Sink

# Stands before the name of a statistic that `obs` has already, as it often has "outlier".
_OUR_PREFIX = "pca_"
# Labels are written so many at a time, since h5py takes text as Python objects.
_LABELS_AT_ONCE = 1 << 16


class H5adSink(Sink):
    """Writes the scores to `obsm`, or rebuilt rows to `X`, with the input's `obs` and `var`.

    HDF5 must seek, so the client makes the file on a local disk, a block at a time.
    """

    keeps_columns = True
    finish_memory = 2 * CHUNK_BYTES

    def __init__(self, layout: Layout, parts: Iterable[Part]) -> None:
        super().__init__(layout, parts)
        with extra("hdf5", "An .h5ad output"):
            import h5py  # noqa: F401  (to refuse before the work, and not after it)
        # Labels are taken from the input itself, which still knows their categories.
        fields = layout.labels.fields
        self._kept = pa.schema([each for each in layout.keep or () if each.name not in fields])
        for name in (*fields, *layout.feature_labels.fields, *self._kept.names):
            elements.check_name(name)
        for column in self._kept:
            elements.stored_type(column)

    def write_piece(self, out: IO[bytes], part: Part, results: Results) -> int:
        for values, keep in results:
            np.lib.format.write_array(out, values)
            if self._kept:
                columns = [keep[name].combine_chunks() for name in self._kept.names]
                batch = pa.record_batch(columns, schema=self._kept)
                np.lib.format.write_array(out, np.frombuffer(batch.serialize(), np.uint8))
        return 0

    def finish(self, pieces: Sequence[Piece], result: Result) -> int:
        import h5py

        with result.create_by_path() as path, h5py.File(path, "w", locking=False) as root:
            elements.start_anndata(root)
            self._write_cells(root, pieces)
            self._write_genes(root)
        return 0

    def _write_cells(self, root: Any, pieces: Sequence[Piece]) -> None:
        """Write `obs`, and the scores or the rebuilt rows."""
        layout, rows = self.layout, sum(piece.rows for piece in pieces)
        labels, width = layout.labels, len(layout.main_fields)
        own = labels.own or [name for name in self._kept.names if name == OBS_NAMES]
        obs = elements.Frame(root, "obs", rows=rows, index=own[0] if len(own) == 1 else None)
        _copy_labels(labels, obs, rows)
        names = self._statistic_names(taken={*labels.fields, *self._kept.names})
        path = f"obsm/{annotations.SCORES}" if layout.features is None else "X"
        matrix = elements.new_array(root, path, (rows, width), layout.main_dtype or layout.dtype)
        stop = 0
        for values, kept in self._read_pieces(pieces):
            start, stop = stop, stop + len(values)
            matrix[start:stop] = values[:, :width]
            obs.append(kept)
            obs.append(self._statistics(values[:, width:], names))
        if not stop:  # an empty table still has its columns
            obs.append(self._kept.empty_table())
        obs.close(index_name=_index_name(labels, own, unnamed=OBS_NAMES))

    def _write_genes(self, root: Any) -> None:
        """Write `var`, and what the model says about it."""
        fitted = self.layout.model
        labels, loadings = self.layout.feature_labels, None
        if isinstance(labels, LabelColumns) and self.layout.features is None:
            length = len(labels.column(labels.own[0]))
            loadings = annotations.loadings_of_genes(fitted, labels, length)
        if loadings is None:  # the model's own features stand for the genes
            names = pa.array(map(fitted.schema.label, range(fitted.schema.width)), pa.string())
            labels = LabelColumns(lambda _: names, fields=[VAR_NAMES], own=[VAR_NAMES])
            loadings = fitted.model.components.T
        var = elements.Frame(root, "var", rows=len(loadings), index=labels.own[0])
        _copy_labels(labels, var, len(loadings))
        var.close(index_name=_index_name(labels, labels.own, unnamed=VAR_NAMES))
        elements.write(root["varm"], annotations.LOADINGS, loadings)
        summary = annotations.summary_for_scanpy(fitted, labels) | dict(self.layout.model_ids)
        elements.write(root["uns"], annotations.SUMMARY, summary)

    def _read_pieces(self, pieces: Sequence[Piece]) -> Iterator[tuple[Array, Any]]:
        """Yield each block of results, with its kept columns."""
        for piece, file in each_opened(pieces):
            while file.tell() < piece.size:
                values, kept = np.lib.format.read_array(file), pa.table({})
                if self._kept:
                    stored = pa.py_buffer(np.lib.format.read_array(file))
                    kept = pa.table(pa.ipc.read_record_batch(stored, self._kept))
                yield values, kept

    def _statistic_names(self, taken: set[str]) -> list[str]:
        """Return the name in `obs` of each statistic."""
        names = []
        for field in self.layout.fields[len(self.layout.main_fields) :]:
            name = field.name
            while name in taken:
                name = _OUR_PREFIX + name
            if name != field.name:
                log.warning('obs has a field "%s", so the new one is "%s".', field.name, name)
            names.append(name)
        return names

    def _statistics(self, values: Array, names: Sequence[str]) -> Any:
        fields = self.layout.fields[len(self.layout.main_fields) :]
        columns = [
            pa.array(column == 1, mask=np.isnan(column)) if field.is_flag else pa.array(column)
            for field, column in zip(fields, values.T, strict=True)
        ]
        return pa.table(columns, names=names)


def _index_name(labels: RowLabels, own: Sequence[str], *, unnamed: str) -> str | None:
    """Return what the input calls its index. `unnamed` is what we call that of an AnnData."""
    if isinstance(labels, LabelColumns) and labels.index_name:
        return labels.index_name
    return own[0] if len(own) == 1 and own[0].lstrip("_") != unnamed else None


def _copy_labels(labels: RowLabels, frame: elements.Frame, rows: int) -> None:
    for name in labels.fields:
        for start in range(0, max(rows, 1), _LABELS_AT_ONCE):
            frame.append(labels.recipe([name], start, min(start + _LABELS_AT_ONCE, rows))())
