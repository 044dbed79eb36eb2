"""Memory that outlives one block: reused buffers, and blocks that are joined, shared or kept."""
