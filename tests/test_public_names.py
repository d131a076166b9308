import pkgutil

import dispatchad as ad

RELEASED = """
BackendError CompiledTape DerivativeTape DiffResult DispatchADError GradientResult GradientTape
HessianResult HessianTape InputError JacobianResult JacobianTape NoRuleError NotLinearError
PreparedFunction StaleTapeError TapeTooLongError TrackedArray TrackedReal UntrackedError
available_backends bounds check_derivatives compile debug_nans deriv derivative derivative_
finite_difference flatten gradient gradient_ hessian hessian_ hvp jacobian jacobian_ jvp limits
linear_transpose linearize move no_derivative prepare primitive pullback_of pushforward_of skip
stop_gradient JaxBackend use_backend value value_and_gradient vjp zero_tangent
"""


def test_released_names_stay():
    assert set(ad.__all__) == set(RELEASED.split())
    assert all(callable(getattr(ad, name)) for name in ad.__all__)
    assert callable(ad.random.logistic)


def test_no_name_hides_a_submodule():
    assert not set(ad.__all__) & {module.name for module in pkgutil.iter_modules(ad.__path__)}
