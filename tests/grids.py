"""Small climate fields and rasters, made with the tools that their users have."""

import numpy as np
import pandas as pd
import rasterio
import xarray as xr
from rasterio.transform import from_origin

from tests.reference import correlated

CRS = "EPSG:32633"
TRANSFORM = from_origin(500_000, 4_600_000, 30, 30)


def climate(months=48):
    """Return sea temperature with some land, and pressure on the same grid."""
    lat = xr.Variable("lat", np.linspace(-60, 60, 5), {"units": "degrees_north", "axis": "Y"})
    lon = xr.Variable("lon", np.arange(0.0, 360, 60), {"units": "degrees_east"})
    time = pd.date_range("2000-01-01", periods=months, freq="MS")
    values = correlated(months, 60, offset=0.0).reshape(months, 2, 5, 6)
    sst, slp = values[:, 0].copy(), 300 * values[:, 1]
    sst[:, 1, 2:4] = np.nan
    dims = ("time", "lat", "lon")
    return xr.Dataset(
        {
            "sst": (dims, sst, {"units": "K", "long_name": "sea surface temperature"}),
            "slp": (dims, slp, {"units": "Pa"}),
        },
        {"time": time, "lat": lat, "lon": lon, "month": ("time", time.month.values)},
    )


def flat(*fields):
    """Return fields side by side, as a matrix with a row for each time."""
    return np.hstack([np.reshape(field.values, (len(field), -1)) for field in fields])


def write_scene(path, *, height=50, width=70, dtype="uint16", **profile):
    """Write six bands with a corner and a hole of nodata, and return the stored values."""
    pixels = 3000 + 400 * correlated(height * width, 6, offset=0.0)
    values = pixels.T.reshape(6, height, width).clip(1, None).astype(dtype)
    values[:, :5, :9] = values[2, 20, 30] = 0
    profile = {"crs": CRS, "transform": TRANSFORM, "nodata": 0, **profile}
    with rasterio.open(path, "w", "GTiff", width, height, 6, dtype=dtype, **profile) as file:
        file.write(values)
    return values
