"""Arrays and tensors as NumPy's."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]


def as_array(values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):  # a tensor, on any device and of any type
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()
    return np.asarray(values)
