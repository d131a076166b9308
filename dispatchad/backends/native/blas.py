"""A matrix product as a kernel that calls SciPy's BLAS on the operands where they lie."""

import functools

from dispatchad.backends.lowering.buffers import View
from dispatchad.backends.native.ir import TYPES, Function, address, literal
from dispatchad.backends.native.kernel import NAME, Kernel
from dispatchad.backends.native.statements import BlasCall, is_column_major
from dispatchad.private_names import blas_address

_address = functools.cache(blas_address)


def _transposed(matrix: View) -> View:
    return matrix.permuted((1, 0))


def _as_stored(matrix: View) -> tuple[str, View, int]:
    """BLAS's flag for `matrix`, the column-major matrix in memory, and its leading dimension."""
    flag, stored = ("N", matrix) if is_column_major(matrix) else ("T", _transposed(matrix))
    return flag, stored, stored.strides[1] if stored.shape[1] > 1 else stored.shape[0]


def kernel_for_product(product: BlasCall) -> Kernel:
    out, a, b = product
    if out.shape[0] == 1 or (out.shape[1] > 1 and not is_column_major(out)):
        out, a, b = _transposed(out), _transposed(b), _transposed(a)
    kind = TYPES[out.dtype]
    one, zero = (kind, literal(1.0)), (kind, literal(0.0))
    (flag, stored, lead), (rows, inner) = _as_stored(a), a.shape
    if out.shape[1] == 1:
        name = "gemv"
        arguments = [
            flag,
            *stored.shape,
            one,
            "%a",
            lead,
            "%b",
            b.strides[0] or 1,
            zero,
            "%c",
            out.strides[0] or 1,
        ]
    else:
        name, (b_flag, _, b_lead) = "gemm", _as_stored(b)
        arguments = [
            flag,
            b_flag,
            rows,
            out.shape[1],
            inner,
            one,
            "%a",
            lead,
            "%b",
            b_lead,
            zero,
            "%c",
            out.strides[1],
        ]
    f = Function(set())
    pointers = ", ".join(f"ptr {_by_reference(f, argument)}" for argument in arguments)
    routine = _address(("d" if kind == "double" else "s") + name)
    f.lines += [f"call void {address(routine)}({pointers})", "ret void"]
    text = f.text(f"define void @{NAME}(ptr %a, ptr %b, ptr %c) nounwind")
    return Kernel(text, [(x.buffer, x.offset) for x in (a, b, out)], [])


def _by_reference(f: Function, argument: object) -> str:
    """Fortran takes every argument through a pointer.

    An integer is stored in 64 bits. Its low half comes first, so a 32-bit BLAS reads it too.
    """
    if isinstance(argument, str) and argument.startswith("%"):
        return argument
    if isinstance(argument, tuple):
        kind, value = argument
    else:
        kind, value = ("i8", ord(argument)) if isinstance(argument, str) else ("i64", argument)
    slot = f.slot(kind)
    f.store(kind, value, slot)
    return slot
