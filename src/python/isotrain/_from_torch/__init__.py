"""Turns a PyTorch module into a model file. Importing these fills the table of operators."""

from isotrain._from_torch import indexing, norms, pooling, products, randomness

__all__ = ["indexing", "norms", "pooling", "products", "randomness"]
