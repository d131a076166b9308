"""Series and DataFrames. The checks compare with pandas' own arithmetic."""

import math

import numpy as np
import pytest
from checks import agrees, assert_close, check, finite_differences, named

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
        lambda x: pd.DataFrame({"a": x, "b": [1, 2, 3], "c": x[0]}).prod(axis=1),
        lambda x: pd.DataFrame({"fit": x[0] * DATA.t, "n": DATA.n}).fit.loc[[0, 3]],
        lambda x: pd.concat([x[0] * DATA.t, DATA.n], ignore_index=True)[[1, 6]],
        lambda x: pd.concat([TABLE, x[1] * TABLE]).std(),
        lambda x: pd.concat([TABLE * x, DATA.n.rename("m")], axis=1)[["y", "m"]].prod(axis=1),
    ],
)
def test_joining(f):
    check(f, X, backends=())


LONG = pd.DataFrame(
    {
        "t": np.linspace(0.2, 3, 12),
        "y": [1.0, 0.3, np.nan, 2.0, 0.9, 1.4, np.nan, np.nan, 0.2, 1.1, 2.2, 0.6],
        "site": list("abcaabbcaaca"),
        "n": np.arange(12) % 4,
    },
    index=pd.date_range("2020-01-01", periods=12, freq="9h"),
)
SITES = pd.DataFrame({"site": list("cad"), "weight": [2.0, 3.0, 5.0]})


def signal(x):
    return np.sin(x[0] * LONG.t**2) * x[1] + x[2] * LONG.y


def fitted(x):
    return LONG.assign(fit=signal(x), full=lambda d: np.cos(d.t * x[0]) * x[2] + x[1])


def with_a_new_column(x):
    frame = LONG.copy()
    frame["fit"] = x[0] * frame.t
    frame["level"] = x[1]
    frame["array"] = np.exp(-x[2] * frame.t.to_numpy())
    frame["fit"] += frame.level**2
    frame[["u", "v"]] = np.outer(frame.t, x[:2])
    frame.insert(0, "w", x[2] * frame.n)
    return frame.drop(columns=["site", "y"]).prod(axis=1)


def with_cells_assigned(x):
    frame = DATA.copy()
    frame.loc[2, "y"] = x[0] ** 2
    frame.iloc[0, 0] = x[1]
    frame.at[1, "t"] = x[2] * frame.at[3, "t"]
    frame.loc[frame.s == "a", "y"] *= x[1]
    frame.loc[:, "z"] = x[0] * frame.t
    frame.loc[0, "new"] = x[1]
    return frame[["t", "y", "z", "new"]].fillna(1.0).to_numpy()


def with_a_series_filled(x):
    series = pd.Series(0.0, index=list("abc"))
    for i, label in enumerate(series.index):
        series[label] = x[i] ** 2 + series.sum()
    series["d"] = x[0]
    series.iloc[:2] = x[1:] * series.iloc[2]
    return series


def with_rows_appended(x):
    frame = pd.DataFrame(columns=["a", "b"], dtype=float)
    for i in range(3):
        frame.loc[i] = [x[i], x[i] * x[0]]
    return frame.a * frame.b


def dropped_in_place(x):
    frame = fitted(x)
    frame.dropna(inplace=True)
    frame.sort_values("fit", inplace=True)
    return frame.fit


@named(
    lambda x: x[0] * DATA.t - DATA.y.sort_index().iloc[:3] * x[1],
    lambda x: np.maximum(x[0] * DATA.t, DATA.y.sort_index() * x[2]),
    lambda x: (x[0] * DATA.t.iloc[1:]).add(DATA.n.iloc[:3] * x[1], fill_value=x[2]),
    lambda x: x[0] * TABLE * pd.Series(x, index=["y", "q", "t"]),
    lambda x: TABLE.sub(x[0] * DATA.t.sort_index(), axis=0) ** 2,
    lambda x: TABLE.iloc[:3] * (TABLE.iloc[1:, :2] * x[0]),
    lambda x: (x[0] * DATA.t).dot(DATA.n.sort_index()),
    lambda x: pd.DataFrame({"a": x[0] * DATA.t, "b": DATA.n.sort_index()}).prod(axis=1),
    lambda x: signal(x).combine_first(x[0] * LONG.t) * LONG.y.fillna(signal(x).mean()),
    lambda x: LONG.y.where(LONG.n > 1, signal(x).sort_values()),
    lambda x: fitted(x).merge(SITES, on="site").eval("weight * t") * x[0],
    lambda x: (lambda m: m.fit * m.weight)(fitted(x).merge(SITES, on="site", how="outer")),
    lambda x: pd.merge(LONG, SITES.assign(weight=x), how="left").weight,
    lambda x: LONG.join(signal(x).rename("fit").iloc[::2]).fit,
    lambda x: LONG.site.map({"a": x[0], "b": x[1] ** 2, "c": 1.0}) * LONG.t,
    lambda x: LONG.site.map(pd.Series(x**2, index=list("abc"))),
    lambda x: fitted(x).pivot_table(values="full", index="n", columns="site"),
    lambda x: fitted(x).reset_index().pivot(index="index", columns="site", values="fit"),
    lambda x: fitted(x).melt(id_vars="site", value_vars=["fit", "t"]).value,
    lambda x: (TABLE * x).stack().unstack(0).T.cumsum(),
    lambda x: signal(x).interpolate() * signal(x).ffill() * signal(x).interpolate("time"),
    lambda x: signal(x).shift(2, fill_value=x[0]) * signal(x).diff(2) * signal(x).cummax(),
    lambda x: signal(x).quantile([0.2, 0.7]) * signal(x).median() * signal(x).quantile(0.4),
    lambda x: signal(x).nlargest(3) * signal(x)[signal(x).idxmin()],
    lambda x: signal(x).rank() * signal(x).skew() * signal(x).kurt() * signal(x).sem(),
    lambda x: fitted(x)[["t", "fit", "full"]].cov() * fitted(x)[["t", "fit", "full"]].corr(),
    lambda x: signal(x).corr(LONG.t) * LONG.t.cov(signal(x)),
    lambda x: fitted(x).mean(numeric_only=True) * fitted(x).select_dtypes("number").max(),
    lambda x: fitted(x).apply(lambda row: row.full * math.exp(x[0] * row.n), axis=1),
    lambda x: (TABLE * x).apply(np.sin).apply(lambda column: column.max() * column),
    lambda x: [row.full * row.t for row in fitted(x).itertuples()],
    lambda x: pd.DataFrame([{"a": v, "b": v * v, "c": "text"} for v in x]).b,
    lambda x: pd.DataFrame([x, x**2], columns=list("abc")).b * pd.Series(x[0], index=[0, 1]),
    lambda x: signal(x).astype(float).to_frame().reset_index(drop=True).values,
    lambda x: (x[0] * DATA.t).to_dict()[2] * pd.Series({"a": x[1], "b": 2}).prod(),
    with_a_new_column,
    with_cells_assigned,
    with_a_series_filled,
    with_rows_appended,
    dropped_in_place,
)
def test_labels_and_stores(f):
    agrees(lambda x: np.nan_to_num(np.asarray(f(x), float)))


@named(
    *[
        lambda groups, name=name: getattr(groups.fit, name)()
        for name in ("sum", "mean", "prod", "std", "min", "median", "last", "cumsum", "cummax")
    ],
    lambda groups: groups[["fit", "full", "t"]].agg(["mean", "max"]),
    lambda groups: groups.agg(total=("fit", "sum"), spread=("full", "sem")),
    lambda groups: groups.fit.agg(lambda part: part.max() - part.min()),
    lambda groups: groups.fit.transform("mean") * groups.full.transform(lambda v: v / v.sum()),
    lambda groups: groups[["full", "t"]].apply(lambda part: np.average(part.full, weights=part.t)),
    lambda groups: groups.fit.diff() * groups.fit.shift() * groups.fit.rank(),
    lambda groups: groups.fit.count() * groups.full.first(),
    lambda groups: groups.full.rolling(2).mean() * groups.full.ewm(span=3).mean(),
    lambda groups: groups.full.quantile(0.3),
    lambda groups: groups.obj.full.loc[groups.full.idxmax()],
    lambda groups: groups.obj.fit.resample("D").mean(),
)
def test_groups(f):
    agrees(lambda x: np.nan_to_num(np.asarray(f(fitted(x).groupby("site")), float)))


@named(
    *[
        lambda s, x, name=name: getattr(s.rolling(4, min_periods=2), name)()
        for name in ("sum", "mean", "var", "min", "median")
    ],
    lambda s, x: s.rolling(3, center=True).std(ddof=0) + s.rolling("1D", closed="left").mean(),
    lambda s, x: s.rolling(3, step=2).count() * s.rolling(3, 1, step=2).quantile(0.3),
    lambda s, x: s.rolling(2).apply(lambda w: math.sin(w[0] * x[0]) * w[1], raw=True),
    lambda s, x: LONG.t.rolling(2).apply(lambda w: w.iloc[0] * x[0]),
    lambda s, x: s.expanding().mean() * s.expanding(3).std(),
    lambda s, x: fitted(x)[["t", "fit"]].rolling(2).sum(),
    lambda s, x: fitted(x).reset_index()[["index", "fit"]].rolling("1D", on="index").sum().fit,
    *[
        lambda s, x, name=name, adjust=adjust, skips=skips: getattr(
            s.ewm(halflife=x[1], adjust=adjust, ignore_na=skips), name
        )()
        for name in ("mean", "std")
        for adjust in (True, False)
        for skips in (True, False)
    ],
    lambda s, x: LONG.y.ewm(alpha=x[2], min_periods=3).mean() * s.ewm(2.0).sum(),
)
def test_windows(f):
    agrees(lambda x: np.nan_to_num(np.asarray(f(signal(x), x), float)), recordings=1)


def test_an_outside_frame_is_left_as_the_plain_function_would():
    frame = DATA.copy()

    def f(x):
        frame["fit"] = x[0] * frame.t
        return (frame.fit**2).sum()

    agrees(f)
    ad.gradient(f, X)
    pd.testing.assert_frame_equal(frame, DATA.assign(fit=X[0] * DATA.t))


def test_an_auxiliary_frame_is_plain():
    (_, frame), _ = ad.value_and_gradient(lambda x: (x @ x, fitted(x)), X, has_aux=True)
    pd.testing.assert_frame_equal(frame, fitted(X))


def test_joins_and_groups_are_replayed():
    def f(x):
        joined = fitted(x).merge(SITES, on="site")
        return (joined.fit * joined.weight).groupby(joined.n).std().sum()

    agrees(f, recordings=1)


def test_a_condition_may_change_between_replays():
    prepared = ad.prepare(lambda x: signal(x).clip(0.5, 1.5).where(signal(x) < 1.2, 0.0).sum())
    for x in (X, 2 * X, -X):
        assert_close(prepared.gradient(x), finite_differences(prepared.__wrapped__, x)[0], 1e-6)
    assert prepared.recordings == 1


@named(
    lambda x: signal(x).rolling(3, win_type="triang").mean().sum(),
    lambda x: signal(x).ewm(span=3).corr(LONG.t).sum(),
)
def test_what_is_not_covered_is_refused(f):
    with pytest.raises(ad.DispatchADError, match="finite_difference"):
        ad.gradient(f, X)


@named(
    lambda x: (DATA.y * x[0] + DATA.t ** x[1]).describe().to_numpy(),
    lambda x: (TABLE**x).describe().loc["std":"75%"].to_numpy(),
    lambda x: (DATA.y.astype("Float64") * x[0] + x[1] * DATA.n.astype("Int64")).sum(),
)
def test_summaries_and_nullable_columns(f):
    agrees(f)


@pytest.mark.parametrize(
    "read", [lambda table: table.sum(), np.sum, lambda table: (table + 1).max()]
)
def test_a_table_over_a_work_array_is_refused(read):
    def f(x):
        work = np.zeros(3)
        table = pd.Series(work, copy=False)
        work[:] = x**2
        return read(table) + x[0]

    with pytest.raises(ad.UntrackedError, match="shares its memory"):
        ad.gradient(f, X)
