"""What is timed."""

from dataclasses import dataclass, replace

from benchmarks.stores import STORES


@dataclass(frozen=True)
class Workload:
    name: str
    store: str  # a key of STORES
    rows: int
    width: int
    dtype: str = "float32"
    k: int = 16
    operation: str = "fit"
    chunks: tuple[int, int] | None = None
    shards: tuple[int, int] | None = None
    codec: str = "zstd"
    density: float = 1.0
    cell_types: int = 30  # of sparse data
    uneven_types: bool = False
    files: int = 1
    gaps: float = 0.0
    land: float = 0.0  # the share of columns that are missing in every row
    weighted: bool = False
    # Peers that read in pieces, peers that load everything, and the lead that we aim for.
    out_of_core: tuple[str, ...] = ("scanpy", "onedal")
    in_ram: tuple[str, ...] = ("sklearn",)
    target: float | None = None
    target_over: str = "out_of_core"
    shares_data: str = ""  # a name for data that several workloads read

    @property
    def are_scores(self) -> bool:
        return self.operation == "inverse"

    @property
    def data_name(self) -> str:
        return (self.shares_data or self.name) + "-scores" * self.are_scores

    def as_stored(self) -> "Workload":
        return replace(self, width=self.k, chunks=None) if self.are_scores else self

    def tiny(self) -> "Workload":
        """Run first and untimed, so that imports and compiling are not measured."""
        rows, width = 4000, min(self.width, 400)
        return replace(
            self,
            name=self.name + "-tiny",
            rows=min(self.rows, rows),
            width=width,
            k=min(self.k, width, 50),
            chunks=(1000, width),
            shards=None,
            files=min(self.files, 2),
            shares_data=self.shares_data and self.shares_data + "-tiny",
        )


_DENSE = {"out_of_core": ("scanpy", "onedal", "dask_ml")}
_TABLE = {"out_of_core": ("onedal",), "target_over": "all"}
_SPARSE = {"k": 50, "out_of_core": ("scanpy",), "in_ram": ("arpack",), "target_over": "all"}

HEADLINE = [
    Workload("zarr-2Mx64-f64", "zarr", 2_000_000, 64, "float64", target=1.5, **_DENSE),
    Workload("zarr-1Mx256-f32", "zarr", 1_000_000, 256, target=1.25, **_DENSE),
    Workload("zarr-400kx768-f32", "zarr", 400_000, 768, target=1.25, **_DENSE),
    Workload("npy-2Mx64-f64", "npy", 2_000_000, 64, "float64", target=2),
    Workload(
        "fashion-mnist",
        "memory",
        60_000,
        784,
        "uint8",
        50,
        out_of_core=(),
        target=2,
        target_over="all",
    ),
    Workload(
        "partial-fit-400x256x256",
        "memory",
        102_400,
        256,
        operation="small_batches",
        out_of_core=("onedal", "incremental"),
        in_ram=(),
        target=5,
    ),
    Workload(
        "scores-1Mx256",
        "zarr",
        1_000_000,
        256,
        operation="transform",
        out_of_core=("dask",),
        in_ram=(),
        target=1.5,
    ),
    Workload("parquet-1.8Mx56", "parquet", 1_800_000, 56, "float64", files=6, target=2, **_TABLE),
    Workload("csr-200kx2000", "csr", 200_000, 2000, density=0.06, target=3, **_SPARSE),
    Workload("csr-200kx4000", "csr", 200_000, 4000, density=0.015, target=2.5, **_SPARSE),
    Workload(
        "zarr-1200x200k",
        "zarr",
        1200,
        200_000,
        k=10,
        chunks=(300, 10_000),
        out_of_core=("dask_ml_power",),
        in_ram=("arpack",),
        target=1.5,
    ),
    Workload(
        "atlas-200kx18000",
        "h5ad",
        200_000,
        18_000,
        k=50,
        density=0.04,
        cell_types=45,
        uneven_types=True,
        out_of_core=(),
        in_ram=("arpack",),
        target=4,
        target_over="all",
    ),
    Workload(
        "gaps-1Mx90",
        "npy",
        1_000_000,
        90,
        gaps=0.03,
        out_of_core=(),
        in_ram=("impute_sklearn",),
        target=3.5,
        target_over="all",
    ),
]

# Behind a link like a cloud store's. The peer loads everything with zarr or Polars.
_REMOTE = {"k": 8, "out_of_core": (), "target_over": "all"}
_CHUNKS_OF_4MB = (10_000, 100)
REMOTE = [
    Workload("s3-zarr-300MB", "s3", 750_000, 100, chunks=_CHUNKS_OF_4MB, target=1.5, **_REMOTE),
    Workload(
        "s3-zarr-shards",
        "s3",
        750_000,
        100,
        chunks=(7500, 100),
        shards=(75_000, 100),
        target=1.5,
        **_REMOTE,
    ),
    Workload(
        "s3-zarr-8000x8500",
        "s3",
        8000,
        8500,
        chunks=(125, 8500),
        in_ram=("arpack", "randomized"),
        target=1.1,
        **_REMOTE,
    ),
    Workload("s3-parquet-100-files", "s3-parquet", 100_000, 30, files=100, target=2, **_REMOTE),
    Workload("s3-parquet-4-files", "s3-parquet", 560_000, 100, files=4, target=1, **_REMOTE),
    Workload("s3-npy-300MB", "s3-npy", 750_000, 100, **_REMOTE),
    Workload("s3-csv-300MB", "s3-csv", 750_000, 40, **_REMOTE),
    Workload("s3-hdf5-300MB", "s3-hdf5", 750_000, 100, **_REMOTE),
]

# Shapes and options that nothing was tuned for.
_TEXT = {"k": 8, "out_of_core": (), "target": 1, "target_over": "all"}

SURVEY = [
    Workload("3-columns", "zarr", 20_000_000, 3, k=2),
    Workload("17-columns", "zarr", 4_000_000, 17, k=2),
    Workload("300-columns-k-all", "zarr", 250_000, 300, k=300),
    Workload("1536-columns", "zarr", 80_000, 1536),
    Workload("4096-columns", "zarr", 60_000, 4096, k=32, out_of_core=("scanpy",)),
    Workload("chunks-of-100-rows", "zarr", 300_000, 128, chunks=(100, 128)),
    Workload("chunks-of-500MB", "zarr", 2_000_000, 128, chunks=(1_000_000, 128)),
    Workload("column-chunks", "zarr", 600_000, 128, chunks=(600_000, 4), out_of_core=("scanpy",)),
    Workload("blosc", "zarr", 600_000, 128, codec="blosc"),
    Workload("gzip", "zarr", 600_000, 128, codec="gzip"),
    Workload("uncompressed", "zarr", 600_000, 128, codec="none"),
    Workload("float16", "npy", 1_000_000, 128, "float16"),
    Workload("int16", "npy", 1_000_000, 128, "int16"),
    Workload("weights", "npy", 600_000, 128, weighted=True, out_of_core=(), in_ram=("numpy_cov",)),
    Workload("gaps", "npy", 600_000, 128, gaps=0.01, out_of_core=(), in_ram=("impute_sklearn",)),
    Workload("land", "npy", 60_000, 1500, land=0.3, out_of_core=(), in_ram=("impute_sklearn",)),
    Workload("memory-1000x20", "memory", 1000, 20, "float64", 5, out_of_core=()),
    Workload("memory-500kx100", "memory", 500_000, 100, "float64", out_of_core=()),
    Workload(
        "zarr-1000x220k",
        "zarr",
        1000,
        220_000,
        k=8,
        chunks=(250, 11_000),
        out_of_core=(),
        in_ram=("arpack",),
        target=1.4,
        target_over="all",
    ),
    Workload("csv-900kx40", "csv", 900_000, 40, **_TEXT),
    Workload("jsonl-500kx40", "jsonl", 500_000, 40, **_TEXT),
    Workload("jsonl-40kx384", "jsonl-vectors", 40_000, 384, **_TEXT),
    Workload(
        "parquet-1500-files",
        "parquet",
        1_500_000,
        24,
        k=8,
        files=1500,
        out_of_core=(),
        target=1,
        target_over="all",
    ),
    Workload("csv-1GB", "csv", 1_700_000, 32, "float64", **_TABLE),
    Workload("parquet-2000-files", "parquet", 1_000_000, 32, "float64", files=2000, **_TABLE),
    Workload("parquet-2000-columns", "parquet", 40_000, 2000, **_TABLE),
]

OPERATIONS = ("fit", "partial_fit", "transform", "inverse", "outliers", "update")


def _cells(store):
    sparse = {"width": 500, "dtype": "float32", "density": 0.08} if store in ("csr", "h5ad") else {}
    for size, shape in (("small", (1000, 20)), ("large", (400_000, 72))):
        whole = Workload("", store, *shape, "float64", 8, files=4, shares_data=f"{store}-{size}")
        for operation in OPERATIONS:
            has_scores = store not in ("hdf5", "netcdf", "h5ad", "csr")
            if {"update": STORES[store].is_path, "inverse": has_scores}.get(operation, True):
                name = f"{store}-{size}-{operation}"
                yield replace(whole, name=name, operation=operation, **sparse)


_MATRIX_STORES = [store for store in STORES if not store.startswith(("s3-", "jsonl-"))]
MATRIX = [workload for store in _MATRIX_STORES for workload in _cells(store)]

BY_NAME = {workload.name: workload for workload in HEADLINE + REMOTE + SURVEY + MATRIX}
