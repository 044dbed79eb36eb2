"""GeoTIFF and GDAL's other rasters. rioxarray reads the labels, and rasterio the values."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import rioxarray
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from streampca.core.tiles import Array
from streampca.data.derived.gaps import Coding
from streampca.data.memory.buffers import borrowed
from streampca.data.options import ReadOptions
from streampca.data.source import Source
from streampca.errors import InputError
from streampca.formats.arrays.boxes import Box, shape_of
from streampca.formats.arrays.engines.raster_files import RasterFiles
from streampca.formats.arrays.grids import with_labels
from streampca.formats.arrays.groups.cf import quantity_of
from streampca.formats.arrays.groups.row_dims import arrange
from streampca.formats.arrays.readers.reader import Reader
from streampca.formats.arrays.stored import StoredArray
from streampca.formats.format import File, Request
from streampca.fs.failures import explain_read_errors

# Opening a file takes about as long as reading a tenth of this.
_LEAST_BOX_BYTES = 8 << 20
# GDAL keeps what it decodes, up to a twentieth of the machine's memory, until the file is closed.
# That bound belongs to the whole process, so the file is closed after this much instead.
_CACHED_BYTES = 16 << 20
# A row of tiles that is larger is read in halves, or less, though each then decodes it all.
_MOST_BOX_BYTES = 80 << 20
_ONE_BAND = (
    "There is one band, and further files are further rows. For a scene with a file for each "
    "band, give the .vrt that gdalbuildvrt -separate makes."
)


def open_raster(file: File, request: Request) -> Source:
    """Open a raster as bands × y × x, with its nodata, mask, scales and offsets applied."""
    name, reading = str(file.location), request.reading
    reading.refuse(name, "a raster, whose bands are chosen with columns (--columns)", "key")
    with explain_read_errors(name), warnings.catch_warnings():
        # One is about an image that is on no map, and the others about scales, which are applied.
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        warnings.filterwarnings("ignore", "(Scales|Offsets) differ across bands")
        files = RasterFiles.around(file)
        with files.open() as raster:
            _refuse_several_images(raster, name)
            stored, coding = _stored(raster, files, reading)
            provenance = files.provenance(raster)
            descriptions = raster.descriptions
            # The coordinates of a rotated raster would take two numbers for each pixel.
            is_upright = raster.transform.b == raster.transform.d == 0
            data: Any = rioxarray.open_rasterio(raster, parse_coordinates=is_upright, lock=False)
            data.close()
    arranged = arrange(
        data.sizes,
        dict(data.coords.variables),
        reading=reading,
        expected=request.expected,
        subject=name,
        is_one_of_several=False,
    )
    if len(arranged.dims) > data.ndim:
        stored = stored.with_leading_axis()
    if coding is None:  # the reader has decoded each band
        coding, reading = Coding(), replace(reading, na_values=None)
    source = stored.source(arranged.axes, reading, provenance=provenance, coding=coding)
    quantity = quantity_of(None, data.attrs)
    source = with_labels(source, arranged, quantity=quantity, name="band_data", attrs=data.attrs)
    are_names = all(descriptions) and len(set(descriptions)) == len(descriptions)
    if are_names and arranged.axes.feature_axes == (0,):
        source = replace(source, schema=replace(source.schema, names=descriptions))
    if source.schema.width == 1:
        source = replace(source, notes=(*source.notes, _ONE_BAND))
    return source


def _refuse_several_images(raster: Any, name: str) -> None:
    """Refuse a stack of pages, of which GDAL would read only the first."""
    if raster.subdatasets:
        raise InputError(
            f"{name}: holds {len(raster.subdatasets):,} images, and not one raster with bands. "
            "Load it with tifffile.imread and pass the array, or convert it to OME-Zarr."
        )


def _stored(
    raster: Any, files: RasterFiles, reading: ReadOptions
) -> tuple[StoredArray, Coding | None]:
    """Return the raster's values, and their coding unless each band has its own."""
    has_mask = any(MaskFlags.per_dataset in flags for flags in raster.mask_flag_enums)
    codings = [
        Coding(
            markers=() if nodata is None or np.isnan(nodata) else (nodata,),
            scale=None if scale == 1 else scale,
            offset=None if offset == 0 else offset,
            masked=has_mask,
        )
        for nodata, scale, offset in zip(
            raster.nodatavals, raster.scales, raster.offsets, strict=True
        )
    ]
    coding = codings[0] if len(set(codings)) == 1 else None
    stored_dtype = np.result_type(*raster.dtypes)
    tile_height, tile_width = raster.block_shapes[0]
    line_bytes = raster.count * raster.width * stored_dtype.itemsize
    height = tile_height
    while height % 2 == 0 and height * line_bytes > _MOST_BOX_BYTES:
        height //= 2
    reader = _Windows(
        files=files,
        dtype=stored_dtype,
        tile=(tile_height, tile_width),
        has_mask=has_mask,
        band_codings=() if coding else tuple(each.overruled_by(reading) for each in codings),
    )
    stored = StoredArray(
        name=str(files.main),
        shape=(raster.count, raster.height, raster.width),
        dtype=stored_dtype if coding else np.dtype(np.float64),
        reader=reader,
        chunks=(raster.count, height, tile_width),
    )
    return stored, coding


@dataclass(frozen=True, kw_only=True)
class _Windows(Reader):
    """Reads boxes of bands × y × x. See Reader for its methods."""

    files: RasterFiles
    dtype: np.dtype  # as it is stored
    tile: tuple[int, int]
    has_mask: bool
    band_codings: tuple[Coding, ...]  # empty if the bands share one, which is applied later

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        with borrowed() as buffer:
            for box in boxes:
                bands, height, width = shape_of(box)
                # A pixel's bands lie together, so that making rows of pixels copies nothing.
                values = buffer.take((height, width, bands), self.dtype).transpose(2, 0, 1)
                with explain_read_errors(self.files.main):
                    values = self._filled(values, box)
                if self.band_codings:
                    pairs = zip(self.band_codings[box[0]], values, strict=True)
                    decoded = [coding.decode(band) for coding, band in pairs]
                    values = np.stack(decoded, dtype=np.float64)
                yield values

    def memory(self, box: Box) -> int:
        bands, _, width = shape = shape_of(box)
        cell_bytes = self.dtype.itemsize + 2 * self.has_mask + 16 * bool(self.band_codings)
        cached = bands * self._lines(box) * min(self._columns(box), width) * self.dtype.itemsize
        return prod(shape) * cell_bytes + cached

    def least_bytes(self, row_axis: int) -> int:
        return _LEAST_BOX_BYTES

    def _filled(self, values: Array, box: Box) -> Array:
        """Read a box into `values`, and return them with the raster's mask if it has one."""
        bands, lines, columns = box
        indexes = list(range(bands.start + 1, bands.stop + 1))
        mask = np.empty_like(values, bool) if self.has_mask else None
        step = self._columns(box)
        for start in range(columns.start, columns.stop, step):
            stop = min(start + step, columns.stop)
            window = Window.from_slices(lines, (start, stop))
            inside = np.s_[:, :, start - columns.start : stop - columns.start]
            with self.files.open() as raster:
                raster.read(indexes, out=values[inside], window=window)
                if mask is not None:
                    mask[inside] = raster.read_masks(indexes, window=window) == 0
        return values if mask is None else np.ma.masked_array(values, mask)

    def _lines(self, box: Box) -> int:
        """Return how many lines GDAL decodes for a box."""
        return max(shape_of(box)[1], self.tile[0])

    def _columns(self, box: Box) -> int:
        """Return how many columns are read while the file is open: some whole tiles."""
        column_bytes = shape_of(box)[0] * self._lines(box) * self.dtype.itemsize
        return self.tile[1] * max(_CACHED_BYTES // (column_bytes * self.tile[1]), 1)
