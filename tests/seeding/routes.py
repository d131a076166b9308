import dispatchad as ad

ROUTES = ["function", "tape", "native", "numpy", "jax"]


def by_route(route, kind, f, x, **options):
    """`f` as an operator is given it: as it is, recorded, or compiled for a back end."""
    if route == "function":
        return f
    tape = kind(f, x, **options)
    return tape if route == "tape" else ad.compile(tape, route)
