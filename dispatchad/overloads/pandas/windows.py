"""`rolling`, `expanding` and `ewm`, whose compiled code takes only plain floats."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dispatchad.overloads.numpy import creation
from dispatchad.overloads.pandas.column import Column, bare
from dispatchad.overloads.pandas.reductions import reduced
from dispatchad.overloads.pandas.segments import reduced_segments
from dispatchad.overloads.pandas.tables import columns_of, is_table, labelled, settled
from dispatchad.rewriting import see
from dispatchad.rewriting.printing import peeked
from dispatchad.tracking import as_tracked_array, plain
from dispatchad.tracking.exits import no_rule


class _Windows:
    """Stands for what one of those methods gives, on a table or on its groups."""

    def __init__(
        self, kind: str, source: Any, args: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        self._kind, self._source, self._args, self._options = kind, source, args, options

    def _over(self, source: Any) -> "_Windows":
        return type(self)(self._kind, source, self._args, self._options)

    def __getitem__(self, key: Any) -> "_Windows":
        if "on" in self._options:
            raise no_rule("choosing columns after a window with `on`")
        return self._over(self._source[key])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        is_column = is_table(self._source) and self._source.ndim == 2 and name in self._source
        return self[name] if is_column else functools.partial(self._computed, name)

    def _computed(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name in ("agg", "aggregate") and type(args[0]) is str:
            name, args = args[0], args[1:]
        if not is_table(table := self._source):
            keys, parts = zip(*table, strict=True)
            results = [self._over(part)._computed(name, *args, **kwargs) for part in parts]
            return settled(pd.concat(results, keys=keys, names=table.size().index.names))
        # pandas checks the arguments, and works out the labels.
        window = getattr(peeked(table), self._kind)(*peeked(self._args), **peeked(self._options))
        layout = window.mean()

        def compute(column: Any) -> Any:
            return self._of_vector(window, as_tracked_array(bare(column)), name, *args, **kwargs)

        if table.ndim == 1:
            return labelled(compute(table), layout.axes, layout.name)
        for position, column in enumerate(columns_of(table)):
            if table.columns[position] != self._options.get("on"):
                layout.isetitem(position, Column(compute(column)))
        return settled(layout)

    def _of_vector(self, window: Any, values: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Rolling(_Windows):
    def _positions(self) -> tuple[Any, Any]:
        """Where each window starts, and its length."""
        table, on = self._source, self._options.get("on")
        places = pd.Series(
            np.arange(len(table), dtype=float), table.index if on is None else table[on]
        )
        options = {k: v for k, v in plain(self._options).items() if k != "on"} | {"min_periods": 0}
        windows = getattr(places, self._kind)(
            *plain(self._args[: self._kind == "rolling"]), **options
        )
        return (
            np.nan_to_num(x.to_numpy()).astype(np.intp) for x in (windows.min(), windows.count())
        )  # type: ignore[return-value]

    def _of_vector(self, window: Any, values: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if len(self._args) > 2 or getattr(window, "win_type", None):
            raise no_rule("a weighted window, or `center` by position,")
        starts, lengths = self._positions()
        counts = np.cumsum(np.concatenate([[0], ~np.isnan(values)]))
        counts = counts[starts + lengths] - counts[starts]
        least = window.min_periods if window.min_periods is not None else window.window
        least = least if isinstance(least, int | np.integer) else 1
        if name == "count":
            return np.where(lengths >= least, counts, np.nan)
        if name == "apply":
            return self._applied(values, starts, lengths, plain(counts >= least), *args, **kwargs)
        if self._kind == "expanding" and name in ("sum", "mean"):
            totals = np.cumsum(np.where(np.isnan(values), 0, values))
            found = totals if name == "sum" else totals / np.where(counts > 0, counts, np.nan)
        else:
            options = (
                dict(zip(["q" if name == "quantile" else "ddof"], args, strict=False)) | kwargs
            )
            options.pop("numeric_only", None)
            found = reduced_segments(
                functools.partial(reduced, _checked(name), **options), values, starts, lengths
            )
        return np.where(counts >= least, found, np.nan)

    def _applied(
        self,
        values: Any,
        starts: Any,
        lengths: Any,
        is_full: Any,
        func: Any,
        raw: bool = False,
        args: Any = (),
        kwargs: Any = None,
    ) -> Any:
        index, found = self._source.index, []
        for start, stop, is_wanted in zip(starts, starts + lengths, is_full, strict=True):
            part = values[start:stop] if raw else labelled(values[start:stop], [index[start:stop]])
            found.append(see(func)(part, *args, **kwargs or {}) if is_wanted else np.nan)
        return creation.array(found, float)


def _checked(name: str) -> str:
    if name not in (
        "sum",
        "mean",
        "var",
        "std",
        "min",
        "max",
        "median",
        "quantile",
        "skew",
        "kurt",
    ):
        raise no_rule(f"`{name}` of a window")
    return name


class Exponential(_Windows):
    def _alpha(self) -> Any:
        given = dict(zip(_DECAYS, self._args, strict=False)) | self._options
        if given.get("times") is not None or len(self._args) > len(_DECAYS):
            raise no_rule("ewm with `times`, or with further options by position,")
        return next(
            formula(given[name]) for name, formula in _DECAYS.items() if given.get(name) is not None
        )

    def _of_vector(
        self, window: Any, values: Any, name: str, /, *args: Any, bias: bool = False
    ) -> Any:
        if name not in ("mean", "sum", "var", "std") or args:
            raise no_rule(f"`{name}` of an exponential window, with these arguments,")
        present = np.asarray(plain(~np.isnan(values)))
        counts, kept = np.cumsum(present), present if window.ignore_na else slice(None)
        if not present.any():
            return values
        found = _smoothed(
            name,
            np.where(present, values, 0)[kept],
            present[kept],
            self._alpha(),
            window.adjust,
            bias,
        )
        found = found[np.maximum(counts - 1, 0)] if window.ignore_na else found
        return np.where(counts >= max(window.min_periods, 1), found, np.nan)


_DECAYS: dict[str, Callable[[Any], Any]] = {
    "com": lambda com: 1 / (1 + com),
    "span": lambda span: 2 / (1 + span),
    "halflife": lambda halflife: -np.expm1(-np.log(2) / halflife),
    "alpha": lambda alpha: alpha,
}


def _decayed(terms: Any, decay: Any) -> Any:
    """Running sums in which each earlier term has been multiplied by `decay` at every step."""
    from scipy import signal  # slow to import

    return see(signal.lfilter)([1.0], creation.array([1.0, -decay]), terms)


def _gains(present: Any, alpha: Any) -> Any:
    """Unadjusted, a new value weighs `alpha` times all that the last one left."""
    places = np.flatnonzero(present)
    totals = np.cumprod(np.concatenate([[1.0], (1 - alpha) ** np.diff(places) + alpha]))
    gains = np.concatenate([[1.0], alpha * totals[:-1]])
    return np.where(present, gains[np.maximum(np.cumsum(present) - 1, 0)], 0)


def _smoothed(name: str, values: Any, present: Any, alpha: Any, adjust: bool, bias: bool) -> Any:
    gains, decay = 1.0 * present if adjust else _gains(present, alpha), 1 - alpha
    if name == "sum":
        return _decayed(gains * values, decay)
    centre = values[np.argmax(present)]  # so that the squares do not cancel
    with np.errstate(invalid="ignore", divide="ignore"):
        weight = _decayed(gains, decay)
        mean = _decayed(gains * (values - centre), decay) / weight
        if name == "mean":
            return centre + mean
        variance = _decayed(gains * (values - centre) ** 2, decay) / weight - mean**2
        if not bias:
            freedom = 1 - _decayed(gains**2, decay**2) / weight**2
            variance = np.where(np.cumsum(present) > 1, variance / freedom, np.nan)
        return variance if name == "var" else np.sqrt(variance)


WINDOWS = {"rolling": Rolling, "expanding": Rolling, "ewm": Exponential}


def like_window(window: Any) -> Any:
    """The stand-in for windows over plain numbers, whose callback gives tracked ones."""
    kind = type(window).__name__.lower()
    names = (
        ("window", "min_periods", "center", "closed", "step")
        if kind == "rolling"
        else ("min_periods",)
    )
    return Rolling(kind, window.obj, (), {name: getattr(window, name) for name in names})
