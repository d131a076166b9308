"""Series and DataFrames as constant data. The checks compare with pandas' own arithmetic."""

import math

import numpy as np
import pytest
from checks import assert_close, check

import dispatchad as ad

pd = pytest.importorskip("pandas")

X = np.array([0.3, 0.7, 1.9])
DATA = pd.DataFrame(
    {"t": [0.5, 1.0, 2.0, 4.0], "y": [1.0, np.nan, 0.4, 0.1], "n": [1, 2, 3, 5], "s": list("abab")},
    index=[3, 2, 1, 0],
)
TABLE = DATA[["t", "n", "y"]].fillna(1.0)


def residuals(x, data=DATA):
    return data.y - x[0] * np.exp(-x[1] * data["t"])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (residuals(x) ** 2).sum() + np.sum(np.square(residuals(x))),
        lambda x: residuals(x).mean() * np.mean(residuals(x)) * residuals(x).count(),
        lambda x: residuals(x).std() * np.std(residuals(x)) * residuals(x).var(ddof=2),
        lambda x: residuals(x).abs().max() * np.min(residuals(x)) * residuals(x).prod(),
        lambda x: (x[0] + DATA.y).sum() * (x[1] * DATA.n).sum(skipna=False),
        lambda x: residuals(x)[0] * residuals(x).iloc[0] * residuals(x).loc[[1, 3]],
        lambda x: residuals(x).dropna().values * residuals(x)[DATA.y.notna()].to_numpy(),
        lambda x: residuals(x).cumsum().fillna(0) + residuals(x).diff().fillna(x[2]),
        lambda x: residuals(x).where(DATA.n > 2, 0.0) + DATA.t.clip(upper=x[2]),
        lambda x: residuals(x)[residuals(x) > 0.2].sum() * DATA[residuals(x) > 0.2].n.sum(),
        lambda x: np.asarray(DATA.t * x[0]) + np.where(DATA.s == "a", x[1] * DATA.n, x[2]),
        lambda x: np.maximum(DATA.t, x[2]).apply(math.sin) * sum(DATA.t * x[0]),
        lambda x: TABLE @ x + TABLE.dot(x) + np.dot(TABLE, x) + TABLE.values @ x,
        lambda x: (x @ TABLE.T)[0] * (TABLE @ x).dot(DATA.t) * np.linalg.norm(TABLE @ x),
        lambda x: (TABLE * x).sum(axis=1) * (x + TABLE).t * (x / TABLE).mean()["n"],
        lambda x: (TABLE - x).std() * np.sum(np.asarray(TABLE.mul(DATA.t * x[0], axis=0))),
        lambda x: DATA.t.mul(x[0]).pow(2) + DATA.t.rsub(x[1]) - np.ones(4) * x[2],
        lambda x: DATA.t * np.concatenate([x, x[:1]]) + np.concatenate([x, x[:1]]) / DATA.n,
        lambda x: sum(math.sin(row.t * x[0]) for row in DATA.itertuples()),
        lambda x: sum(row["t"] * x[0] ** row["n"] for _, row in DATA.iterrows()),
        lambda x: sum((group.t * x[i]).var() for i, (_, group) in enumerate(DATA.groupby("s"))),
        lambda x: DATA.t.apply(lambda t: math.sin(t * x[0])).mean(),
        lambda x: TABLE.apply(lambda row: math.sin(row.t * x[0]), axis=1).sum(),
        lambda x: x[DATA.n % 3] * DATA.t,
        lambda x: pd.Series(x, index=list("abc"))["b"] * pd.Series(x).std(),
    ],
)
def test_matches_pandas(f):
    check(f, X)


def test_update_in_place():
    def f(x):
        total = alias = x[0] * DATA.t
        total += x[1] * DATA.n
        filled = np.zeros(4)
        filled += total
        filled[:2] = DATA.t[:2]
        assert isinstance(total, pd.Series)
        assert "dtype: float64" in str(total)
        return alias * filled

    check(f, X)


def test_data_in_args_is_not_frozen():
    def loss(x, data, weight):
        return (weight * data.n * residuals(x, data) ** 2).mean()

    tape = ad.GradientTape(loss, X, args=(DATA, 2.0))
    other = DATA.assign(y=[np.nan, 1.0, 2.0, 3.0])
    for args in [(DATA, 3.0), (other, 3.0)]:
        assert_close(ad.gradient(tape, X, args=args), ad.gradient(loss, X, args=args))
    assert tape.recordings == 2


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x[0] * DATA.t - DATA.y.sort_index()).sum(),
        lambda x: (x[0] * TABLE * DATA.t).sum().sum(),
        lambda x: (x[0] * DATA.t).dot(DATA.n.sort_index()),
        lambda x: (x[0] * DATA.t).rolling(2).mean().sum(),
        lambda x: DATA.assign(z=x[0] * DATA.t).z.sum(),
    ],
)
def test_refused(f):
    with pytest.raises(ad.DispatchADError):
        ad.gradient(f, X)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: pd.DataFrame({"a": x, "b": [1, 2, 3], "c": x[0]}).prod(axis=1),
        lambda x: pd.DataFrame({"fit": x[0] * DATA.t, "n": DATA.n}).fit.loc[[0, 3]],
        lambda x: pd.concat([x[0] * DATA.t, DATA.n], ignore_index=True)[[1, 6]],
        lambda x: pd.concat([TABLE, x[1] * TABLE]).std(),
        lambda x: pd.concat([TABLE * x, DATA.n.rename("m")], axis=1)[["y", "m"]].prod(axis=1),
    ],
)
def test_joining(f):
    check(f, X, backends=())


def test_joining_that_would_align_is_refused():
    with pytest.raises(ad.NoRuleError, match="align"):
        ad.jacobian(lambda x: pd.DataFrame({"a": x[0] * DATA.t, "b": DATA.n.sort_index()}).a, X)


def test_tracked_column_of_a_plain_frame_is_refused():
    def f(x):
        frame = DATA.copy()
        frame["fit"] = x[0] * frame.t
        return frame.fit.sum()

    with pytest.raises(ad.UntrackedError, match="column of tracked values"):
        ad.gradient(f, X)
