"""Dense and sparse arrays, and the files that hold them."""
