"""What a back end does: it owns, places and fetches arrays, and builds runners from graphs."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import DType, Graph, Recording, Shape, Value
from dispatchad.ir.devices import on_host


class Runner(abc.ABC):
    """A compiled graph with a workspace of its own, for one call at a time."""

    outputs: Sequence[Any]  # the back end's arrays from the last run, valid until the next
    # If it can write each output but the first straight into a caller's array: a function of the
    # inputs and those arrays. It gives True if it did, False if a guard failed, and otherwise
    # something else, which leaves the call to `run`.
    run_into: Callable[..., object] | None = None
    # The same for new arrays, which a run that fails may leave half written.
    run_into_new: Callable[..., object] | None = None

    @abc.abstractmethod
    def run(self, *inputs: Any) -> bool:
        """False if a guard fails, or if an input does not have the graph's shape and dtype."""

    def host_calls(self) -> list[str]:
        """The operations that compiled code leaves to NumPy and SciPy."""
        return []


class Backend(abc.ABC):
    """These methods serve a back end that works on the host. One with a device overrides them.

    `Any` stands for the class of its arrays, which only the back end knows.
    """

    has_device = False

    @abc.abstractmethod
    def build(self, graph: Graph, once: bool = False) -> Callable[[], Runner]:
        """Compile `graph`, and return what makes runners of it. `once`: it will run one time."""

    def seconds_to_build(self, length: int, order: int) -> float:
        """Roughly, for a derivative of so many instructions. 0 says to compile at once."""
        return 0.0

    def owns(self, x: object) -> bool:
        """Whether `x` is an array on this back end's device."""
        return False

    def place(self, x: Any, beside: Any) -> Any:
        """`x`, where the array `beside` is."""
        return x

    def fetch(self, x: Any) -> Any:
        """`x` where this back end can read it."""
        return x if self.owns(x) else on_host(x)

    def zeros(self, shape: Shape, dtype: DType, beside: Any) -> Any:
        return np.zeros(shape, dtype)[()]

    def conformed(self, x: Any, shape: Shape, dtype: DType) -> Any:
        return np.array(x, dtype, order="C").reshape(shape)[()]

    def joined(self, arrays: Sequence[Any]) -> Any:
        """One vector of all their entries."""
        return np.concatenate(list(map(np.ravel, arrays)))

    def recording(self, inputs: Sequence[object], kept: bool) -> Recording:
        """A new recording, which computes where these inputs are."""
        return Recording(kept=kept)

    def fits(self, inputs: Sequence[Any], like: Sequence[Value]) -> bool:
        """Whether each input is a plain array or number with the shape and dtype of its model."""
        for x, model in zip(inputs, like, strict=True):
            if type(x) is float or type(x) is complex:
                x = np.array(x)
            elif not (type(x) is np.ndarray or issubclass(type(x), np.generic) or self.owns(x)):
                return False
            if x.shape != model.shape or x.dtype != model.dtype:
                return False
        return True
