"""LANES numbers as one value in compiled code, so that each operation on them is a vector instruction.

The compiler would not find those by itself in loops that keep as much state as ours. Arithmetic, comparisons, `&`,
`|`, `~`, `abs`, `np.rint`, `np.sqrt` and `np.copysign` work as on arrays, and a plain number stands for itself in
every lane.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16
# No fastmath: it rounds the last few values of a loop in another way, which would tell a model that a life is ending.
compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
intrinsic: Callable[..., Any] = extending.intrinsic
_ELEMENTS = {types.float32: ir.FloatType(), types.float64: ir.DoubleType(), types.boolean: ir.IntType(1)}


def in_blocks(values: np.ndarray) -> np.ndarray:
    """The values [things, ...] regrouped as [blocks, ..., LANES]. The last thing fills the lanes that are left."""
    thing = np.minimum(np.arange(-(-len(values) // LANES) * LANES), len(values) - 1).reshape(-1, LANES)
    return np.ascontiguousarray(np.moveaxis(values[thing], 1, -1))


class Lanes(types.Type):
    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"Lanes({element})")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(_ELEMENTS[self.element], LANES)


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.llvm)


SINGLES, MASK = Lanes(types.float32), Lanes(types.boolean)


def _converted(context: Any, builder: Any, value: Any, given: Any, wanted: Lanes) -> Any:
    if not isinstance(given, Lanes):
        value, zero = context.cast(builder, value, given, wanted.element), ir.IntType(32)(0)
        first = builder.insert_element(wanted.llvm(None), value, zero)
        return builder.shuffle_vector(first, first, ir.VectorType(zero.type, LANES)(None))
    if given == wanted:
        return value
    convert = builder.uitofp if given == MASK else builder.fptrunc if wanted == SINGLES else builder.fpext
    return convert(value, wanted.llvm)


def _lowered(result: Any, given: tuple[Any, ...], wanted: tuple[Lanes, ...], emit: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: tuple[Any, ...]) -> Any:
        return emit(builder, *(_converted(context, builder, *each) for each in zip(values, given, wanted)))

    return result(*given), generate


def _common(*given: Any) -> Lanes | None:
    """The widest of those that are lanes."""
    lanes = [kind for kind in given if isinstance(kind, Lanes)]
    return max(lanes, key=lambda kind: getattr(kind.element, "bitwidth", 1), default=None)


def _binary(function: Any, emit: Callable[..., Any], result: Lanes | None = None) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return (kind := _common(a, b)) and _lowered(result or kind, (a, b), (kind, kind), emit)

    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if _common(a, b) else None)


def _unary(function: Any, emit: Callable[..., Any]) -> None:
    apply = intrinsic(lambda _, a: _lowered(a, (a,), (a,), emit))
    overload(function)(lambda a: (lambda a: apply(a)) if _common(a) else None)


def _builtin(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        signature = ir.FunctionType(kind, [kind] * len(values))
        full_name = f"llvm.{name}.v{LANES}{kind.element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), values)

    return emit


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: (builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered)(
        sign, a, b
    )


for _name, _method in {
    "add": "fadd",
    "sub": "fsub",
    "mul": "fmul",
    "truediv": "fdiv",
    "and": "and_",
    "or": "or_",
}.items():
    for _form in (f"__{_name}__", f"__i{_name}__"):
        _binary(getattr(operator, _form), getattr(ir.IRBuilder, _method))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _binary(getattr(operator, _name), _comparison(_sign), MASK)
_binary(np.copysign, _builtin("copysign"))
_unary(np.sqrt, _builtin("sqrt"))
_unary(np.rint, _builtin("rint"))
_unary(abs, _builtin("fabs"))
_unary(operator.invert, ir.IRBuilder.not_)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """As `np.where`. Like each of the following, it is called without its first argument."""
    kind = _common(a, b) or SINGLES
    return _lowered(kind, (mask, a, b), (MASK, kind, kind), ir.IRBuilder.select)


@intrinsic
def single(_: Any, a: Any) -> Any:
    """The lanes as float32; a mask gives 0 and 1."""
    return _lowered(SINGLES, (a,), (SINGLES,), lambda _, value: value)


@intrinsic
def some(_: Any, mask: Any) -> Any:
    """Whether it is true in any lane."""
    bits = ir.IntType(LANES)
    return _lowered(
        types.boolean,
        (mask,),
        (MASK,),
        lambda builder, m: builder.icmp_unsigned("!=", builder.bitcast(m, bits), bits(0)),
    )


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _lowered(SINGLES, (a, b, c), (SINGLES,) * 3, _builtin("fmuladd"))


@intrinsic
def two_to(_: Any, whole: Any) -> Any:
    def emit(builder: Any, power: Any) -> Any:
        bits = ir.VectorType(ir.IntType(32), LANES)
        exponent = builder.add(builder.fptosi(power, bits), bits(127))
        return builder.bitcast(builder.shl(exponent, bits(23)), SINGLES.llvm)

    return _lowered(SINGLES, (whole,), (SINGLES,), emit)


def _row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    rows, index = signature.args[:2]
    assert rows.layout == "C"
    first = builder.bitcast(
        context.make_array(rows)(context, builder, values[0]).data, Lanes(rows.dtype).llvm.as_pointer()
    )
    return builder.gep(first, [context.cast(builder, values[1], index, types.intp)])


@intrinsic
def load(_: Any, rows: Any, index: Any) -> Any:
    """The LANES numbers from `index` times LANES on, in a contiguous array of any shape. Nothing checks the bounds."""
    return Lanes(rows.dtype)(rows, index), lambda c, builder, *call: builder.load(
        _row(c, builder, *call), align=4
    )


@intrinsic
def store(_: Any, rows: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        stored = _converted(context, builder, values[2], value, Lanes(rows.dtype))
        builder.store(stored, _row(context, builder, signature, values), align=4)

    return types.void(rows, index, value), generate


@compiled
def least(a: Any, b: Any) -> Any:
    """The smaller in each lane, or `a` where either is NaN. So is `most`."""
    return where(b < a, b, a)


@compiled
def most(a: Any, b: Any) -> Any:
    return where(b > a, b, a)


@compiled
def within(x: Any, limit: Any) -> Any:
    return least(most(x, -limit), limit)


@compiled
def _exp_parts(x: Any) -> tuple[Any, Any]:
    """A power of two, and a small number: exp(x) is the first times one more than the second."""
    x = within(x, 60)
    power = np.rint(x * 1.442695041)
    r = x - power * 0.693359375 + power * 2.12194440e-4
    return two_to(power), r + r * r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))))


@compiled
def exp(x: Any) -> Any:
    power, small = _exp_parts(x)
    return power * (1 + small)


@compiled
def expm1(x: Any) -> Any:
    power, small = _exp_parts(x)
    return power * small + (power - 1)


@compiled
def soft_log(x: Any) -> Any:
    """Linear near 0 and all but logarithmic beyond: 8 sinh(asinh(x) / 8), which needs only square roots."""
    root = np.sqrt(np.sqrt(np.sqrt(np.copysign(x, np.float32(1)) + np.sqrt(x * x + np.float32(1)))))
    return np.copysign(np.float32(4) * (root - np.float32(1) / root), x)
