"""The methods of PCA that write: scores, rebuilt rows and the model itself."""

from collections.abc import Mapping
from typing import Any

from streampca.api.arguments import as_input, resources_of
from streampca.api.fitted_state import FittedState
from streampca.core.row_statistics.statistic import DEFAULT_ALPHA
from streampca.data.options import Input
from streampca.formats.objects import is_frame
from streampca.fs.locations import Location, PathLike
from streampca.jobs.annotate import annotate
from streampca.jobs.write import WriteOptions, write
from streampca.store.model import save_model


class Writing(FittedState):
    """The part of `PCA` that writes."""

    def write_scores(
        self,
        X: Any,
        path: PathLike,
        *,
        overwrite: bool = False,
        outliers: bool = False,
        alpha: float = DEFAULT_ALPHA,
        vector: str | None = None,
        dtype: Any = None,
        incremental: bool = False,
        verbatim: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Stream the scores to a file or store, all or nothing.

        Parameters
        ----------
        X : data of shape (n_samples, n_features)
            The rows.
        path : path or URL
            Where to write. It ends in .zarr, .npy, .parquet, .csv, .nc or .h5ad.
        overwrite : bool, default=False
            Replace an existing output.
        outliers : bool, default=False
            Add the columns t2, q and outlier.
        alpha : float, default=0.01
            The false-alarm rate of each outlier limit.
        vector : str, optional
            The name of one fixed-size list column, in place of pc1, pc2 and so on.
        dtype : {"float16", "float32", "float64"}, optional
            The type of the scores; one that would overflow is an error. By default float32 for
            float32 input, and else float64.
        incremental : bool, default=False
            Bring a folder of scores up to date: write only the partitions that are new, changed
            or scored by another model.
        verbatim : bool, default=False
            In a CSV file, do not escape text that a spreadsheet would run.
        storage_options : dict, optional
            Passed to fsspec for the output. By default those of the input.

        Examples
        --------
        >>> import numpy as np, streampca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> streampca.PCA(2).fit(X).write_scores(X, "scores.npy")
        >>> np.load("scores.npy").shape
        (100, 2)
        """
        request = WriteOptions(
            overwrite=overwrite,
            outliers=outliers,
            alpha=alpha,
            vector=vector,
            dtype=dtype,
            incremental=incremental,
            verbatim=verbatim,
        )
        checked = self._checked(X)  # of a frame this may leave the values alone, without the index
        self._write(Input.of(X) if is_frame(X) else checked, path, request, storage_options)

    def write_inverse(
        self,
        scores: Any,
        path: PathLike,
        *,
        overwrite: bool = False,
        vector: str | None = None,
        dtype: Any = None,
        incremental: bool = False,
        verbatim: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Stream the rebuilt rows to a file or store, with the features' names or grid.

        Parameters
        ----------
        scores : data of shape (n_samples, n_components)
            The scores. With fewer columns, only the first components are used.
        path : path or URL
            Where to write, all or nothing.
        overwrite, vector, dtype, incremental, verbatim, storage_options
            As for `write_scores`.

        Examples
        --------
        >>> import numpy as np, streampca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> pca = streampca.PCA(2).fit(X)
        >>> pca.write_inverse(pca.transform(X), "denoised.npy")
        >>> np.load("denoised.npy").shape
        (100, 5)
        """
        request = WriteOptions(
            inverse=True,
            overwrite=overwrite,
            vector=vector,
            dtype=dtype,
            incremental=incremental,
            verbatim=verbatim,
        )
        self._write(as_input(scores), path, request, storage_options)

    def annotate(self, adata: Any) -> None:
        """Fill `obsm["X_pca"]`, `varm["PCs"]` and `uns["pca"]`, as `scanpy.pp.pca` does.

        Parameters
        ----------
        adata : AnnData, or the result of `streampca.open` for one
            The cells, which are read as the fitted ones were. It is changed in place, and its
            `X` is left as it is.

        Examples
        --------
        >>> import anndata, numpy as np, streampca
        >>> adata = anndata.AnnData(np.random.default_rng(0).normal(size=(100, 5)))
        >>> streampca.PCA(2).fit(adata).annotate(adata)
        >>> adata.obsm["X_pca"].shape, adata.varm["PCs"].shape
        ((100, 2), (5, 2))
        """
        annotate(self.model_, Input.of(adata), resources_of(self))

    def save(self, path: PathLike, *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write the model as one .npz file, all or nothing.

        Parameters
        ----------
        path : path or URL
            Where to write. Only an earlier model is ever replaced.
        storage_options : dict, optional
            Passed to fsspec for a URL.

        Examples
        --------
        >>> import numpy as np, streampca
        >>> streampca.PCA(2).fit(np.eye(5)).save("model.npz")
        >>> np.load("model.npz")["components"].shape
        (2, 5)
        """
        save_model(self.model_, Location.of(path, storage_options))

    def _write(
        self,
        given: Input,
        path: PathLike,
        request: WriteOptions,
        storage_options: Mapping[str, Any] | None,
    ) -> None:
        """Write what is asked for each row."""
        target = Location.of(path, storage_options or given.reading.storage_options)
        write(self.model_, given, target, request, resources_of(self))
