"""The legacy transforms that agree with those of `scipy.fft`."""

import functools
from typing import Any

import scipy.fftpack

from dispatchad.overloads.numpy import fft
from dispatchad.overloads.scipy.fft import real_many
from dispatchad.tracking import overload


def _one(name: str, /, x: Any, n: Any = None, axis: int = -1, overwrite_x: bool = False) -> Any:
    return fft.transform_one(name, x, n, axis)


def _many(
    name: str, usual: Any, /, x: Any, shape: Any = None, axes: Any = ..., overwrite_x: bool = False
) -> Any:
    return fft.transform_many(name, usual, x, shape, axes)


def _real_many(
    name: str,
    /,
    x: Any,
    type: int = 2,
    shape: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
) -> Any:
    # These inverses are not scaled unless asked.
    swapped = {None: "forward", "backward": "forward", "forward": "backward"}
    return real_many(
        name, x, type, shape, axes, swapped.get(norm, norm) if name[0] == "i" else norm
    )


def _real_one(
    name: str, /, x: Any, type: int = 2, n: Any = None, axis: int = -1, *args: Any, **kwargs: Any
) -> Any:
    return _real_many(name, x, type, n, axis, *args, **kwargs)


for _name in ("fft", "ifft"):
    overload(getattr(scipy.fftpack, _name))(functools.partial(_one, _name))
    overload(getattr(scipy.fftpack, f"{_name}2"))(functools.partial(_many, _name, (-2, -1)))
    overload(getattr(scipy.fftpack, f"{_name}n"))(functools.partial(_many, _name, None))
for _name in ("dct", "idct", "dst", "idst"):
    overload(getattr(scipy.fftpack, _name))(functools.partial(_real_one, _name))
    overload(getattr(scipy.fftpack, f"{_name}n"))(functools.partial(_real_many, _name))
