"""Operators in terms of simpler ones, where PyTorch's own decomposition is missing or unsuited.

Each takes the arguments of the operator's schema, and is traced. What it computes from sizes alone
becomes a constant.
"""

from isotrain._from_torch.decompositions import elementwise, orders, statistics, training, windows
from isotrain._from_torch.decompositions.table import DECOMPOSITIONS

__all__ = ["DECOMPOSITIONS", "elementwise", "orders", "statistics", "training", "windows"]
