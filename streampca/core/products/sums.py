"""What a task of an iteration returns."""

from dataclasses import dataclass

from streampca.core.tiles import Array


@dataclass(frozen=True, kw_only=True)
class ProductSums:
    """Xᵀ S and the column sums of S, where S is the weighted scores of centred rows.

    The sums let the mean be taken from X afterwards, once for the whole pass.
    """

    products: Array
    scores: Array

    def __add__(self, other: "ProductSums") -> "ProductSums":
        return ProductSums(
            products=self.products + other.products, scores=self.scores + other.scores
        )

    def __sizeof__(self) -> int:
        return self.products.nbytes
