"""Sixteen numbers at a time, for the kernels that a compiler would not vectorise by itself.

Inside a kernel, a `Lanes` value behaves like a small array of float32, int32 or bool: it has the operators, `abs`,
`min`, `max` and `math.sqrt`, and mixes with plain numbers. A branch becomes `where`. `where`, `floats`, `ints`, `log`
and the gathers also take plain numbers, so that one formula serves one point or sixteen. Lanes of float64, which only
`load` and `doubles` start, hold eight.

Each function is an LLVM vector instruction, which the compiler fits to the processor. Indices are not checked.
All that writes such instructions stays in this one file, because the kernel cache notices a change by the file.
"""

import math
import operator
import platform
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

from viewsphere.compute.kernels import inlined
from viewsphere.compute.numba_internals import declared, frozen, item_pointer, members, pointers_at, zero_on_stack

WIDTH = 16
IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
Lanes: TypeAlias = Any
Triple: TypeAlias = tuple[Lanes, Lanes, Lanes]

_BOOL, _INT, _FLOAT = _KINDS = types.boolean, types.int32, types.float32
_DOUBLE = types.float64
_I16, _I32, _I64 = map(ir.IntType, (16, 32, 64))
_ELEMENTS = {_BOOL: ir.IntType(1), _INT: _I32, _FLOAT: ir.FloatType(), _DOUBLE: ir.DoubleType()}


def in_blocks(rows: np.ndarray) -> np.ndarray:
    """A table (..., n, columns) as (..., n_blocks, columns, WIDTH), filled up with rows of zeros."""
    *outer, count, columns = rows.shape
    padded = np.zeros((*outer, whole_blocks(count) * WIDTH, columns), rows.dtype)
    padded[..., :count, :] = rows
    return padded.reshape(*outer, -1 if count else 0, WIDTH, columns).swapaxes(-1, -2).copy()


@register_jitable
def whole_blocks(count: Any) -> Any:
    """How many blocks this many rows need."""
    return -(-count // WIDTH)


class _LanesType(types.Type):
    def __init__(self, kind: Any) -> None:
        self.kind, self.width = kind, WIDTH // 2 if kind == _DOUBLE else WIDTH
        super().__init__(f"Lanes({kind})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(_ELEMENTS[lanes.kind], lanes.width))


def _kind(*arguments: Any) -> Any:
    """The kind that holds them all."""
    if _LanesType(_DOUBLE) in arguments:
        return _DOUBLE
    plain = [a.kind if isinstance(a, _LanesType) else a for a in arguments]
    return _KINDS[max(isinstance(a, types.Integer) + 2 * isinstance(a, types.Float) for a in plain)]


def _loaded(array: types.Array) -> _LanesType:
    return _LanesType(_DOUBLE if array.dtype == _DOUBLE else _kind(array.dtype))


def _like(arguments: Sequence[Any], kind: Any) -> Any:
    return _LanesType(kind) if any(isinstance(a, _LanesType) for a in arguments) else kind


class _Call:
    """The arguments of one call, as the code for it is written. A call without lanes works on vectors of one."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        self.context, self.builder, self.types, self.values = context, builder, signature.args, values
        self.width = max(t.width if isinstance(t, _LanesType) else 1 for t in (*self.types, signature.return_type))

    def vector(self, number: int, kind: Any) -> ir.Value:
        builder, given, value = self.builder, self.types[number], self.values[number]
        if not isinstance(given, _LanesType):
            return self.spread(self.context.cast(builder, value, given, kind))
        convert = {
            (_BOOL, _INT): builder.zext, (_BOOL, _FLOAT): builder.uitofp,
            (_INT, _FLOAT): builder.sitofp, (_FLOAT, _INT): builder.fptosi,
        }  # fmt: skip
        return value if given.kind == kind else convert[given.kind, kind](value, self.of(_ELEMENTS[kind]))

    def of(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType(element, self.width)

    def spread(self, value: ir.Value) -> ir.Value:
        first = self.builder.insert_element(self.of(value.type)(ir.Undefined), value, _I32(0))
        return self.picked(first, [0] * self.width)

    def picked(self, vector: ir.Value, positions: Sequence[int]) -> ir.Value:
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_I32, len(positions))(list(positions)))

    def alternate(self, vector: ir.Value) -> list[ir.Value]:
        """The even and the odd elements."""
        return [self.picked(vector, range(first, 2 * self.width, 2)) for first in (0, 1)]

    def result(self, vector: ir.Value) -> ir.Value:
        return vector if self.width > 1 else self.builder.extract_element(vector, _I32(0))

    def llvm(self, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
        """Call one of LLVM's own functions. LLVM completes its name from the types, so ours need only differ."""
        kind = ir.FunctionType(result, [value.type for value in values])
        suffix = "".join(filter(str.isalnum, str(kind)))
        return self.builder.call(declared(self.builder, kind, f"llvm.{name}.{suffix}"), values)

    def item(self, indices: Sequence[ir.Value] = ()) -> ir.Value:
        """A pointer into the first argument."""
        if self.types[0].layout != "C":
            raise TypeError(f"Lanes are read from contiguous arrays only, not from {self.types[0]}.")
        return item_pointer(self.context, self.builder, self.types[0], self.values[0], indices)

    def pointer(self) -> tuple[ir.Value, ir.VectorType]:
        """To the vector that starts at array[index], where missing indices are 0, and that vector's type."""
        array, index = self.types[:2]
        given = [(self.values[1], index)]
        if isinstance(index, types.BaseTuple):
            given = list(zip(members(self.builder, self.values[1]), self.types[1], strict=True))
        indices = [self.context.cast(self.builder, *pair, types.intp) for pair in given]
        indices += [self.context.get_constant(types.intp, 0)] * (array.ndim - len(indices))
        return self.item(indices), self.of(self.context.get_data_type(array.dtype))

    def words(self) -> ir.Value:
        """For the arguments (array, position): a pointer to that 32-bit word."""
        return self.builder.gep(self.first_word(), [self.values[1]], source_etype=_I32)

    def first_word(self) -> ir.Value:
        if self.types[0].dtype.bitwidth > 32:
            raise TypeError(f"32-bit words cannot be taken from {self.types[0]}.")
        return self.item()

    def gathered(self, element: ir.Type) -> ir.Value:
        """For the arguments (array, positions, wanted). Positions count 32-bit words from the array's start."""
        pointers = pointers_at(self.builder, self.first_word(), _I32, self.vector(1, _INT))
        zeros, wanted = self.of(element)(None), self.vector(2, _BOOL)
        if IS_ARM:
            # NEON has no gather, and LLVM would branch at every lane. So unwanted lanes read a zero of their own.
            spare = self.spread(zero_on_stack(self.builder, _I64))
            pointers, wanted = self.builder.select(wanted, pointers, spare), wanted.type([1] * self.width)
        return self.llvm("masked.gather", zeros.type, pointers, _I32(1), wanted, zeros)

    def masked(self, wanted: ir.Value, emit: Callable[[ir.Value], ir.Value]) -> ir.Value | None:
        """A load or store under a mask. NEON has none, so there the usual case, all lanes, gets a path of its own."""
        if not IS_ARM:
            return emit(wanted)
        builder, results = self.builder, []
        with builder.if_else(self.llvm("vector.reduce.and", _ELEMENTS[_BOOL], wanted), likely=True) as branches:
            for branch, mask in zip(branches, (wanted.type([1] * self.width), wanted), strict=True):
                with branch:
                    results.append((emit(mask), builder.block))
        if results[0][0].type == ir.VoidType():
            return None
        joined = builder.phi(results[0][0].type)
        for result in results:
            joined.add_incoming(*result)
        return joined


def _writing(emit: Callable[[_Call], Any]) -> Callable[..., Any]:
    return lambda *arguments: emit(_Call(*arguments))


def _primitive(declare: Callable[..., Any]) -> Callable[..., Lanes]:
    """A function for kernels. `declare` takes a context and the argument types, and gives a signature and its code."""
    return intrinsic(declare)


@_primitive
def full(_: Any, value: Any) -> Any:
    """The same number in every lane."""
    return _LanesType(_kind(value))(value), _writing(lambda call: call.vector(0, _kind(value)))


@_primitive
def doubles(_: Any, values: Any) -> Any:
    """A tuple of up to eight float64, and zeros after them."""

    def emit(call: _Call) -> ir.Value:
        vector = call.of(_ELEMENTS[_DOUBLE])(None)
        for lane, value in enumerate(members(call.builder, call.values[0])):
            vector = call.builder.insert_element(vector, value, _I32(lane))
        return vector

    return _LanesType(_DOUBLE)(values), _writing(emit)


@_primitive
def numbers(_: Any) -> Any:
    """0, 1, … WIDTH - 1."""
    return _LanesType(_INT)(), _writing(lambda call: call.of(_I32)(list(range(WIDTH))))


@_primitive
def floats(_: Any, value: Any) -> Any:
    return _like([value], _FLOAT)(value), _writing(lambda call: call.result(call.vector(0, _FLOAT)))


@_primitive
def ints(_: Any, value: Any) -> Any:
    """Rounded towards zero. A lane that does not fit an int32 holds anything."""

    def emit(call: _Call) -> ir.Value:
        # Otherwise LLVM may assume that the value fits, and draw conclusions about whatever depends on it.
        return call.result(frozen(call.builder, call.vector(0, _INT)))

    return _like([value], _INT)(value), _writing(emit)


@_primitive
def reinterpreted(_: Any, value: Any) -> Any:
    """A float's bits as an int, or the reverse."""
    kind, other = (_FLOAT, _INT) if _kind(value) == _FLOAT else (_INT, _FLOAT)
    return _like([value], other)(value), _writing(
        lambda call: call.result(call.builder.bitcast(call.vector(0, kind), call.of(_ELEMENTS[other])))
    )


@_primitive
def where(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    kind = _kind(yes, no)
    return _like([condition, yes, no], kind)(condition, yes, no), _writing(
        lambda call: call.result(call.builder.select(call.vector(0, _BOOL), call.vector(1, kind), call.vector(2, kind)))
    )


@_primitive
def load(_: Any, array: Any, index: Any) -> Any:
    """Lanes of a contiguous float, int32, int16 or uint8 array, from array[index] on. Missing indices are 0."""

    def emit(call: _Call) -> ir.Value:
        pointer, stored = call.pointer()
        vector = call.builder.load(pointer, align=1, typ=stored)
        widen = {types.int16: call.builder.sext, types.uint8: call.builder.zext}.get(array.dtype)
        return widen(vector, call.of(_I32)) if widen else vector

    return _loaded(array)(array, index), _writing(emit)


@_primitive
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def emit(call: _Call) -> None:
        call.width = _loaded(array).width
        (pointer, stored), vector = call.pointer(), call.vector(2, _loaded(array).kind)
        call.builder.store(vector if vector.type == stored else call.builder.trunc(vector, stored), pointer, 1)

    return types.void(array, index, value), _writing(emit)


@_primitive
def load_words(_: Any, array: Any, position: Any, wanted: Any) -> Any:
    """WIDTH 32-bit words of any contiguous array, from this word on. Unwanted lanes are not read, and are 0."""
    kind = _kind(array.dtype)

    def emit(call: _Call) -> ir.Value:
        zeros = call.of(_ELEMENTS[kind])(None)
        words, wanted = call.words(), call.vector(2, _BOOL)
        return call.masked(wanted, lambda mask: call.llvm("masked.load", zeros.type, words, _I32(1), mask, zeros))

    return _LanesType(kind)(array, types.intp, wanted), _writing(emit)


@_primitive
def store_words(_: Any, array: Any, position: Any, value: Any, wanted: Any) -> Any:
    """The reverse of `load_words`. Unwanted lanes are not written."""

    def emit(call: _Call) -> None:
        vector = call.vector(2, _kind(array.dtype))
        words, wanted = call.words(), call.vector(3, _BOOL)
        call.masked(wanted, lambda mask: call.llvm("masked.store", ir.VoidType(), vector, words, _I32(1), mask))

    return types.void(array, types.intp, value, wanted), _writing(emit)


@_primitive
def gather(_: Any, array: Any, positions: Any, wanted: Any) -> Any:
    """As `load_words`, with a position for each lane."""
    kind = _kind(array.dtype)
    return _like([positions], kind)(array, positions, wanted), _writing(
        lambda call: call.result(call.gathered(_ELEMENTS[kind]))
    )


@_primitive
def gather_pairs(_: Any, array: Any, positions: Any, wanted: Any) -> Any:
    """The words at the positions and those after them, for the price of one `gather`."""
    kind = _kind(array.dtype)
    pair = types.UniTuple(_like([positions], kind), 2)

    def emit(call: _Call) -> ir.Value:
        words = call.builder.bitcast(call.gathered(_I64), ir.VectorType(_ELEMENTS[kind], 2 * call.width))
        return call.context.make_tuple(call.builder, pair, [call.result(half) for half in call.alternate(words)])

    return pair(array, positions, wanted), _writing(emit)


@_primitive
def pair_products(_: Any, first: Any, second: Any) -> Any:
    """With two int16 in each int32: the product of the first halves plus that of the second. One instruction on x86."""

    narrow, wide = (ir.VectorType(element, 2 * WIDTH) for element in (_I16, _I32))

    def emit(call: _Call) -> ir.Value:
        a, b = (call.builder.sext(call.builder.bitcast(call.vector(n, _INT), narrow), wide) for n in (0, 1))
        return call.builder.add(*call.alternate(call.builder.mul(a, b)))

    def halves(call: _Call, number: int) -> list[ir.Value]:
        builder, value = call.builder, call.values[number]
        if isinstance(call.types[number], _LanesType):
            parts = call.alternate(builder.bitcast(value, narrow))
        else:
            parts = [call.spread(builder.trunc(builder.lshr(value, value.type(bits)), _I16)) for bits in (0, 16)]
        return [builder.sext(part, call.of(_I32)) for part in parts]

    def emit_for_neon(call: _Call) -> ir.Value:
        """It multiplies and adds in one step if the halves are parted first. Parting the products takes four more."""
        return call.builder.add(*map(call.builder.mul, halves(call, 0), halves(call, 1)))

    return _LanesType(_INT)(first, second), _writing(emit_for_neon if IS_ARM else emit)


@_primitive
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""
    kind = _kind(value, _INT)

    def emit(call: _Call) -> ir.Value:
        if kind == _INT:
            return call.llvm("vector.reduce.add", _I32, call.vector(0, kind))
        summed = call.llvm("vector.reduce.fadd", _ELEMENTS[kind], _ELEMENTS[kind](0), call.vector(0, kind))
        return call.context.cast(call.builder, summed, kind, _DOUBLE)

    return (_INT if kind == _INT else types.float64)(value), _writing(emit)


@_primitive
def greatest(_: Any, value: Any) -> Any:
    """The largest lane. Of bools, whether any is true."""
    name = {_BOOL: "or", _INT: "smax", _FLOAT: "fmax"}[value.kind]
    return value.kind(value), _writing(
        lambda call: call.llvm(f"vector.reduce.{name}", _ELEMENTS[value.kind], call.values[0])
    )


@inlined
def log(value: Lanes) -> Lanes:
    """Of a positive number, to within 0.0001: the exponent, and a polynomial of the mantissa."""
    bits = reinterpreted(floats(value))
    x = reinterpreted((bits & 0x7FFFFF) | 0x3F800000) - 1
    return floats((bits >> 23) - 127) * 0.69314718 + x * (0.997449 + x * (-0.471284 + x * (0.225686 - 0.058753 * x)))


@inlined
def as_bits(wanted: Lanes) -> int:
    """One bit for each lane. A loop over those that are set spares the processor a guess at every lane."""
    return total(where(wanted, 1 << numbers(), 0))


@inlined
def lowest_bit(bits: int) -> int:
    """Its position, which is the exponent of its value as a float."""
    return (reinterpreted(floats(bits & -bits)) >> 23) - 127


@inlined
def load_three(block: np.ndarray, column: int) -> Triple:
    return load(block, column), load(block, column + 1), load(block, column + 2)


@inlined
def store_three(block: np.ndarray, column: int, values: Triple) -> None:
    store(block, column, values[0])
    store(block, column + 1, values[1])
    store(block, column + 2, values[2])


def _define(function: Callable, count: int, emit: Callable, least: Any = _BOOL, result: Any = None) -> None:
    """Let a function take lanes. Its arguments become one kind, `least` or wider, for `emit(call, is_float, …)`."""
    accepted = _LanesType, types.Number, types.Boolean

    def result_type(*arguments: Any) -> Any:
        if any(isinstance(a, _LanesType) for a in arguments) and all(isinstance(a, accepted) for a in arguments):
            return _LanesType(result or _kind(*arguments, least))
        return None

    def lower(call: _Call) -> ir.Value:
        kind = _kind(*call.types, least)
        return emit(call, kind in (_FLOAT, _DOUBLE), *(call.vector(n, kind) for n in range(count)))

    type_callable(function)(lambda _: (lambda a: result_type(a)) if count == 1 else (lambda a, b: result_type(a, b)))
    mixed = [pair for other in accepted[1:] for pair in ((_LanesType, other), (other, _LanesType))]
    for arguments in [(_LanesType,) * count, *mixed * (count - 1)]:
        lower_builtin(function, *arguments)(_writing(lower))


def _instruction(name: str) -> Callable[..., ir.Value]:
    return lambda call, is_float, *values: getattr(call.builder, "f" * is_float + name)(*values)


def _comparison(sign: str) -> Callable[..., ir.Value]:
    return lambda call, is_float, a, b: (call.builder.fcmp_ordered if is_float else call.builder.icmp_signed)(
        sign, a, b
    )


def _choice(sign: str) -> Callable[..., ir.Value]:
    return lambda call, is_float, a, b: call.builder.select(_comparison(sign)(call, is_float, a, b), a, b)


def _function(name: str) -> Callable[..., ir.Value]:
    return lambda call, _, value: call.llvm(name, value.type, value)


def _define_operators() -> None:
    for name, instruction, least in [
        ("add", "add", _INT), ("sub", "sub", _INT), ("mul", "mul", _INT), ("truediv", "div", _FLOAT),
        ("and", "and_", _BOOL), ("or", "or_", _BOOL), ("lshift", "shl", _INT), ("rshift", "ashr", _INT),
    ]:  # fmt: skip
        for function in (f"__{name}__", f"__i{name}__"):
            _define(getattr(operator, function), 2, _instruction(instruction), least)
    for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        _define(getattr(operator, name), 2, _comparison(sign), _INT, _BOOL)
    _define(min, 2, _choice("<"), _INT)
    _define(max, 2, _choice(">"), _INT)
    _define(operator.neg, 1, _instruction("neg"), _INT)
    _define(abs, 1, _function("fabs"), _FLOAT)
    _define(math.sqrt, 1, _function("sqrt"), _FLOAT)


_define_operators()
