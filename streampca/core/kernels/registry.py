"""The kernels that an accumulator chooses among."""

from streampca.core.kernels.compiled import CompiledKernel
from streampca.core.kernels.dense import DenseKernel
from streampca.core.kernels.general import GeneralKernel
from streampca.core.kernels.protocol import Kernel
from streampca.core.kernels.sparse import SparseKernel

# Rows go to the cheapest kernel that takes them. Of two that cost the same, the earlier is tried.
KERNELS: list[type[Kernel]] = [SparseKernel, CompiledKernel, DenseKernel, GeneralKernel]


def register_kernel(kernel: type[Kernel]) -> None:
    """Offer rows to this kernel in every later pass. It is pickled to a cluster's workers."""
    if kernel not in KERNELS:
        KERNELS.append(kernel)


def registered_kernels() -> tuple[type[Kernel], ...]:
    """Return the kernels of this process, for a step to carry to wherever it runs."""
    return tuple(KERNELS)
