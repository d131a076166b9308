"""Integer operations on which the processor's instruction traps, is undefined, or rounds otherwise.

Each gives what NumPy gives.
"""

from dispatchad.backends.native.ir import Function

# By repeated squaring. It wraps around as NumPy's does.
_POWER = """define internal i64 @integer_power(i64 %a, i64 %b) nounwind {
entry:
br label %again
again:
%total = phi i64 [1, %entry], [%total.next, %again]
%base = phi i64 [%a, %entry], [%base.next, %again]
%bits = phi i64 [%b, %entry], [%bits.next, %again]
%is_odd = trunc i64 %bits to i1
%product = mul i64 %total, %base
%total.next = select i1 %is_odd, i64 %product, i64 %total
%base.next = mul i64 %base, %base
%bits.next = lshr i64 %bits, 1
%is_done = icmp eq i64 %bits.next, 0
br i1 %is_done, label %done, label %again
done:
ret i64 %total.next
}"""


def _safe_divisor(f: Function, b: str) -> str:
    """1 in place of 0 and -1, by which a division can trap."""
    traps = f.pure(f"icmp ule i64 {f.pure(f'add i64 {b}, 1')}, 1")
    return f.select(traps, "i64", "1", b)


def fmod(f: Function, kind: str, a: str, b: str) -> str:
    return f.pure(f"srem i64 {a}, {_safe_divisor(f, b)}")


def _was_rounded_up(f: Function, a: str, b: str) -> str:
    rest = fmod(f, "i64", a, b)
    signs_differ = f.pure(f"icmp slt i64 {f.pure(f'xor i64 {rest}, {b}')}, 0")
    return f.pure(f"and i1 {signs_differ}, {f.pure(f'icmp ne i64 {rest}, 0')}")


def remainder(f: Function, kind: str, a: str, b: str) -> str:
    correction = f.select(_was_rounded_up(f, a, b), kind, b, "0")
    return f.pure(f"add i64 {fmod(f, kind, a, b)}, {correction}")


def floor_divide(f: Function, kind: str, a: str, b: str) -> str:
    divisor = _safe_divisor(f, b)
    correction = f.pure(f"zext i1 {_was_rounded_up(f, a, b)} to i64")
    quotient = f.pure(f"sub i64 {f.pure(f'sdiv i64 {a}, {divisor}')}, {correction}")
    # NumPy's quotients by 0 and by -1 are also the products.
    is_safe = f.pure(f"icmp eq i64 {divisor}, {b}")
    return f.select(is_safe, kind, quotient, f.pure(f"mul i64 {a}, {b}"))


def absolute(f: Function, kind: str, x: str) -> str:
    return f.intrinsic("smax", kind, x, f.pure(f"sub i64 0, {x}"))


def sign(f: Function, kind: str, x: str) -> str:
    return f.intrinsic("smax", kind, f.intrinsic("smin", kind, x, "1"), "-1")


def left_shift(f: Function, kind: str, a: str, b: str) -> str:
    return f.select(f.pure(f"icmp ult i64 {b}, 64"), kind, f.pure(f"shl i64 {a}, {b}"), "0")


def right_shift(f: Function, kind: str, a: str, b: str) -> str:
    return f.pure(f"ashr i64 {a}, {f.intrinsic('umin', kind, b, '63')}")


def power(f: Function, kind: str, a: str, b: str) -> str:
    """NumPy refuses a negative exponent, so a guard must come with this."""
    if b == "2":
        return f.pure(f"mul i64 {a}, {a}")
    f.declarations.add(_POWER)
    return f.invoke("integer_power", kind, a, b)
