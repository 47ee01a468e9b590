"""How a built-in data set hands the loader whole batches, with no Python work for each sample."""

from __future__ import annotations

from abc import ABC, abstractmethod
from threading import Event
from typing import Any

import numpy as np


class BatchReader(ABC):
    """Reads a batch in two stages, so that the slow one can run ahead of training."""

    slow = False  # `read` waits for files or decodes them
    draws = True  # `read` uses its generator, which takes as long to make as a small batch
    runs_user_code = False  # the second stage calls the user's transforms

    def scales(self) -> bool:
        """Whether several threads read faster than one."""
        return True

    @abstractmethod
    def read(self, indices: np.ndarray, rng: np.random.Generator, stop: Event) -> Any:
        """Runs in any thread or process, so it touches no tensor. Once `stop` is set its result is not used."""

    @abstractmethod
    def batch(self, raw: Any) -> Any:
        """What `default_collate` would make of `samples(raw)`."""

    @abstractmethod
    def samples(self, raw: Any) -> list[Any]:
        """What indexing the data set would give, for a collate function of the user's."""


def batch_reader(dataset: object) -> BatchReader | None:
    """The data set's reader. A subclass that changes how samples are fetched has none."""
    for cls in type(dataset).__mro__:
        members = vars(cls)
        if "_batch_reader" in members:
            return dataset._batch_reader()  # type: ignore[attr-defined,no-any-return]
        if "__getitem__" in members or "__getitems__" in members:
            break
    return None
