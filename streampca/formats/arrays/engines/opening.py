"""Finding the xarray engine for a file, and opening the file with it."""

from dataclasses import replace
from importlib.metadata import entry_points
from importlib.util import find_spec

from streampca.data.provenance import Provenance
from streampca.data.source import Source
from streampca.errors import InputError
from streampca.formats.format import File, Request, Sample
from streampca.fs.failures import explain_read_errors, extra

_RASTERIO = "rasterio"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# A folder of these is far more often a picture for each row than one raster, whose rows are pixels.
_PICTURES = (".png", ".jpg", ".jpeg")
# These often lie beside data, and loading the engines to ask about them takes a second.
_DESCRIPTIONS = (".json", ".xml")


def has_engine(sample: Sample) -> bool:
    """Tell whether an installed engine opens a file. A TIFF is taken even if none does."""
    if sample.has_signature(*_TIFF_SIGNATURES):
        return True
    is_left_out = sample.location.name.lower().endswith(_PICTURES + _DESCRIPTIONS)
    return not is_left_out and _engine_of(sample) is not None


def open_with_engine(file: File, request: Request) -> Source:
    """Open the variables of a file that are meant."""
    location, sample = file.location, Sample.of(file.location)
    engine = _RASTERIO if sample.has_signature(*_TIFF_SIGNATURES) else _engine_of(sample)
    if engine in (_RASTERIO, None):  # with none, it is only named like a TIFF
        with extra("rasters", location):
            from streampca.formats.arrays.engines.rasters import open_raster
        return open_raster(file, request)
    if not location.local:
        raise InputError(f'{location}: the engine "{engine}" needs a file on a disk. Download it.')
    import xarray

    from streampca.formats.arrays.lazy.xarray import open_xarray

    with explain_read_errors(location):
        dataset = xarray.open_dataset(location.path, engine=engine, cache=False)
        source = open_xarray(dataset, request.reading, request.expected, str(location))
    return replace(source, provenance=Provenance.of_files([file.dependency]))


def _engine_of(sample: Sample) -> str | None:
    """Return the first engine from another package that claims a file. xarray's own are ours."""
    plugins = {point.name for point in entry_points(group="xarray.backends")}
    if not (plugins and find_spec("xarray")):
        return None
    from xarray.backends import list_engines

    engines = (item for item in list_engines().items() if item[0] in plugins)
    path = sample.location.path
    return next((name for name, engine in engines if engine.guess_can_open(path)), None)
