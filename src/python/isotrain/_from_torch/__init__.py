"""Turns a PyTorch module into a model file. Importing these fills the table of operators."""

from isotrain._from_torch import arithmetic, attention, pooling, weighted

__all__ = ["arithmetic", "attention", "pooling", "weighted"]
