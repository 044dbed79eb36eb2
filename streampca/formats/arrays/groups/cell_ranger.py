"""The .h5 count matrices of 10x Genomics' Cell Ranger, as `scanpy.read_10x_h5` sees them.

They hold genes by cells in CSC, which is cells by genes in CSR. From version 3 on there is one
group, "matrix", with features of several types. Version 2 has a group for each genome.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.columns import take_columns
from streampca.data.labels import ChosenRows
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.errors import InputError, listed
from streampca.formats.arrays.groups.anndata import open_sparse, with_genes
from streampca.formats.arrays.groups.annotations import OBS_NAMES, VAR_NAMES, as_arrow, labels_in
from streampca.formats.arrays.groups.cf import text_of
from streampca.formats.arrays.groups.group import Group, choose_key

# The group of version 3. As a key, it stands for the features of every type.
_MATRIX = "matrix"
_GENE_EXPRESSION = "Gene Expression"
# By scanpy's name for it, where each field lies in the group of a matrix. The first that is there
# counts.
_CELL_FIELDS = {OBS_NAMES: ["barcodes"], "filtered_barcodes": ["filtered_barcodes"]}
_GENE_FIELDS = {
    VAR_NAMES: ["features/name", "gene_names"],
    "gene_ids": ["features/gene_id", "features/id", "genes"],
    "feature_types": ["features/feature_type"],
    "genome": ["features/genome"],
}


def is_cell_ranger(node: Any) -> bool:
    """Tell whether this is the root of an HDF5 file that Cell Ranger wrote."""
    if not hasattr(node, "visititems"):  # only HDF5's groups have it
        return False
    return _holds_counts(node, _MATRIX) or _holds_counts(node, next(iter(node), _MATRIX))


def open_counts(group: Group, reading: ReadOptions) -> Source:
    """Open the counts of gene expression, or of the genome or type of feature that `key` names."""
    root = group.node
    path = _MATRIX
    if not _holds_counts(root, _MATRIX):
        path = choose_key([name for name in root if _holds_counts(root, name)], group.name, reading)
    matrix = root[path]
    genes, cells = map(int, group.label_values(matrix["shape"]))
    source = open_sparse(group, matrix, group.name, reading, shape=(cells, genes))
    cell_paths, gene_paths = (_paths(root, path, each) for each in (_CELL_FIELDS, _GENE_FIELDS))
    source = replace(
        with_genes(source, group.label_values(root[gene_paths[VAR_NAMES]])),
        labels=labels_in(group, partial(_field, group, cell_paths), [*cell_paths], length=cells),
        feature_labels=labels_in(
            group, partial(_field, group, gene_paths), [*gene_paths], length=genes
        ),
    )
    if "feature_types" not in gene_paths or reading.key == _MATRIX:
        return source
    kinds: dict[str, Array] = {
        field: np.array([text_of(value) for value in group.label_values(root[gene_paths[field]])])
        for field in ("feature_types", "genome")
        if field in gene_paths
    }
    return _only_features(source, _meant(kinds, reading.key or _GENE_EXPRESSION, group.name))


def _holds_counts(root: Any, name: str) -> bool:
    return all(f"{name}/{member}" in root for member in ("barcodes", "indptr", "shape"))


def _paths(root: Any, matrix: str, fields: dict[str, list[str]]) -> dict[str, str]:
    """Return the path of each of these fields that the file has."""
    present = {
        field: [path for place in places if (path := f"{matrix}/{place}") in root]
        for field, places in fields.items()
    }
    return {field: paths[0] for field, paths in present.items() if paths}


def _field(group: Group, paths: dict[str, str], root: Any, field: str) -> Any:
    return as_arrow(group.label_values(root[paths[field]]))


def _meant(kinds: dict[str, Array], key: str, subject: str) -> Array:
    """Mark the features of one type, or the genes of one genome."""
    types, genomes = kinds["feature_types"], kinds.get("genome", np.array([""]))
    meant = (types == key) | ((genomes == key) & (types == _GENE_EXPRESSION))
    if not meant.any():
        there = [f'"{name}"' for name in dict.fromkeys([*types, *genomes]) if name]
        raise InputError(
            f'{subject}: has no features of "{key}". With key (--key), choose among '
            f'{listed(there, 30)}, or "{_MATRIX}" for all.'
        )
    return np.asarray(meant)


def _only_features(source: Source, meant: Array) -> Source:
    """Return the source as if the file held no other features, so that no total counts them."""
    if meant.all():
        return source
    positions = np.flatnonzero(meant)
    return replace(
        source.map_blocks(partial(take_columns, positions, None)),
        schema=Schema(width=len(positions), names=source.schema.take(positions).names),
        feature_labels=source.feature_labels.only(ChosenRows.of([meant])),
        notes=(f"Features of other kinds are left out ({np.count_nonzero(~meant):,}). See --key.",),
    )
