"""iso-train's data readers."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from isotrain import _core
from isotrain._flags import command_line, in_pythons_words, warn_of

Batch: TypeAlias = tuple[NDArray[np.float32], NDArray[np.int64]]


@in_pythons_words
class DataLoader:
    """Batches of normalized images, N x C x H x W, and their labels, as iso-train makes them.

    It takes the flags for the data, with `batch_size` and `seed`. `model` may say what the images
    are to be like. A batch depends on those and on its number alone.
    """

    def __init__(self, **flags: Any) -> None:
        self._loader = _core.DataLoader(command_line(flags))
        warn_of(self._loader.warnings())
        height, width, channels = self._loader.shape()
        self.shape: tuple[int, int, int] = (channels, height, width)
        self.classes: int = self._loader.classes()
        self.class_names: list[str] = self._loader.class_names()
        self.steps_per_epoch: int = self._loader.steps_per_epoch()
        self.batch_sizes: list[int] = self._loader.batch_sizes()

    def batch(self, step: int) -> Batch:
        """That of a training step. Steps count on through the epochs."""
        return self._shaped(*self._loader.training_batch(step))

    def epoch(self, number: int) -> Iterator[Batch]:
        first = number * self.steps_per_epoch
        return map(self.batch, range(first, first + self.steps_per_epoch))

    def test_batches(self) -> Iterator[Batch]:
        for index in range(self._loader.test_batches()):
            yield self._shaped(*self._loader.test_batch(index))

    def _shaped(self, images: NDArray[np.float32], labels: NDArray[np.int32]) -> Batch:
        channels, height, width = self.shape
        return images.reshape(-1, height, width, channels).transpose(0, 3, 1, 2), labels.astype(
            np.int64
        )
