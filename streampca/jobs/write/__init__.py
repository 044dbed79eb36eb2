"""Writing a result for each row. `job` leads, `pieces` is its pass, and `guards` refuse targets."""

from streampca.jobs.write.job import WriteOptions, estimate, write

__all__ = ["WriteOptions", "estimate", "write"]
