"""Files that one of xarray's engines opens, such as GeoTIFF through rioxarray."""
