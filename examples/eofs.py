"""EOFs of a field with land in it: latitude weights, maps and time series.

Needs the "grids" and "plot" extras. Writes eofs.png.
"""

import tempfile

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import streampca

# A made-up ocean: a slow tropical swing, a faster northern dipole, noise, and one continent.
time = xr.DataArray(np.arange(240), {"time": xr.date_range("2000", periods=240, freq="MS")})
lat = xr.DataArray(degrees := np.arange(-70.0, 71, 2), {"lat": degrees})
lon = xr.DataArray(degrees := np.arange(0.0, 360, 3), {"lon": degrees})
swing = np.sin(time / 8) * np.exp(-((lat / 15) ** 2) - ((lon - 220) / 50) ** 2)
dipole = 0.5 * np.cos(time / 3) * np.exp(-(((lat - 45) / 12) ** 2)) * np.sin(np.radians(lon))
sst = swing + dipole + 0.1 * np.random.default_rng(0).standard_normal(swing.shape)
sst = sst.where((lat / 35) ** 2 + ((lon - 60) / 30) ** 2 > 1).rename("sst")

with tempfile.TemporaryDirectory() as folder:
    sst.to_netcdf(f"{folder}/sst.nc", engine="h5netcdf")
    field = streampca.open(f"{folder}/sst.nc", sample_dims="time", feature_weights="coslat")
    streampca.PCA(2).fit(field).save(f"{folder}/eofs.npz")
    pca = streampca.load(f"{folder}/eofs.npz")
    maps, series = pca.component_maps(), pca.transform(f"{folder}/sst.nc").compute()

figure, rows = plt.subplots(2, 2, figsize=(12, 6), layout="constrained")
for at, (left, right) in enumerate(rows):
    maps[at].plot(ax=left)
    left.set(facecolor="grey", title=f"EOF {at + 1}: {pca.explained_variance_ratio_[at]:.0%}")
    series[:, at].plot(ax=right)
figure.savefig("eofs.png")
print(
    f"{pca.empty_features_.sum():,} land cells left out by the {pca.solver_} solver; see eofs.png"
)
