"""Readers of boxes that several formats share. All get their bytes from fs.fetch."""
