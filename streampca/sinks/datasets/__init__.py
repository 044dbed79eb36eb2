"""Results as datasets that xarray opens: named variables on dimensions, with coordinates."""
