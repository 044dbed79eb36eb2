"""The one way that readers get their bytes: ranges named ahead, merged, and fetched at once."""
