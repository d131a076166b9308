"""DataArrays and Datasets, whose own code aligns them."""

import numpy as np
import pytest
from checks import agrees, named

xr = pytest.importorskip("xarray")

T = xr.DataArray([1.0, 2, 3], {"t": [1.0, 2, 3]})
LAT = xr.DataArray([10.0, 50, np.nan], {"lat": [0, 30, 60]})


def field(x):
    return np.sin(x[0] * T) * LAT + xr.DataArray(x, {"t": [2.0, 1, 3]})


def assigned(x):
    data = xr.Dataset({"a": T.copy(), "b": field(x)})
    data["c"] = data.a * x[0]
    data.a.loc[{"t": 2.0}] = x[1]
    data["c"] += data.a
    return (data**2).mean().to_dataarray()


@named(
    lambda x: float(((x[0] * T - LAT) ** 2).sum()),
    lambda x: field(x).mean("lat") * field(x).std() * field(x).max("lat"),
    lambda x: (
        field(x).sel(t=2.0, lat=30)
        * field(x).isel(lat=0)
        * field(x).sel(t=2.2, method="nearest")[1]
    ),
    lambda x: field(x).isel(lat=[0, 1]).interp(t=[1.5, 2.5]),
    lambda x: (T**2).interp(t=1 + x[0]),
    lambda x: field(x).weighted(np.cos(np.deg2rad(LAT.lat))).mean(),
    lambda x: T.weighted(xr.DataArray(x, dims="t")).mean(),
    lambda x: field(x).fillna(x[0]).where(T > 1, x[1]).T.cumsum("t").integrate("t"),
    lambda x: field(x).isel(lat=0).rolling(t=2, min_periods=1).mean().diff("t"),
    lambda x: xr.dot(T * x, T) * xr.concat([T * x, T], "run").prod("run"),
    lambda x: (T * x).assign_coords(k=("t", [0, 1, 0])).groupby("k").sum(),
    lambda x: (x * T.isel(t=[0, 1, 2])).isel(t=[0, 1]) + T.isel(t=[1, 2]) * x[0],
    assigned,
)
def test_xarray(f):
    agrees(f, recordings=1)
