"""Explicit SIMD vectors for numba kernels.

A vector holds LANES float32, int32 or boolean lanes. Arithmetic, comparisons, `abs` and the functions here work lane by
lane, and a scalar stands for a vector full of it; `vector[i]` is one lane. Arrays are C-contiguous, of float32 or
int32, and are addressed by flat element offsets. Nothing is bounds-checked unless NUMBA_BOUNDSCHECK=1.

Cache the kernels that use them through `pnp_runtime.kernels`: numba's own cache does not notice edits to this file.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # numba's own annotation counts the typing context as a caller's argument

_CHOSEN = vars(config)["CPU_FEATURES"]
_FEATURES = (get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")
# NEON and SSE hold eight lanes in two registers, so kernels only ever meet 8 or 16.
LANES = 16 if "+avx512f" in _FEATURES else 8

_INT = ir.IntType(32)
_ELEMENTS: dict[Any, Any] = {types.float32: ir.FloatType(), types.int32: _INT, types.boolean: ir.IntType(1)}


class Vector(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype, self.llvm = dtype, ir.VectorType(_ELEMENTS[dtype], LANES)
        super().__init__(f"Vector({dtype} x {LANES})")


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(order)), order))


def _in_register(builder: Any, value: Any) -> Any:
    """Stop LLVM from folding a load into the instructions that use it, which on AVX2 is at times the slower form."""
    if LANES == 8 and "+avx2" in _FEATURES:
        return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=x,0", [value], side_effect=False)
    return value


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    first = builder.insert_element(
        wanted.llvm(ir.Undefined), context.cast(builder, value, given, wanted.dtype), _INT(0)
    )
    return _shuffle(builder, first, first, [0] * LANES)


def _lanewise(operands: tuple[Any, ...], on_floats: Any, on_integers: Any = None, result: Any = None) -> Any:
    """Type and emit `on_floats(builder, *vectors)` or `on_integers`, by the type of the vectors among `operands`."""
    kinds = {kind for kind in operands if isinstance(kind, Vector)}
    if len(kinds) != 1:
        return None
    (common,) = kinds
    emit = on_floats if common.dtype == types.float32 else on_integers

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, value, kind, common) for value, kind in pairs))

    return emit and ((Vector(result) if result else common)(*operands), generate)


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, *values: _call(builder, f"llvm.{name}.v{LANES}f32", values[0].type, *values)


def _compare(symbol: str) -> tuple[Any, Any]:
    return (lambda ir_, a, b: ir_.fcmp_ordered(symbol, a, b)), (lambda ir_, a, b: ir_.icmp_signed(symbol, a, b))


def _choose(symbol: str) -> list[Any]:
    return [lambda ir_, a, b, test=test: ir_.select(test(ir_, a, b), a, b) for test in _compare(symbol)]


def _define(symbol: Any, *emitters: Any) -> None:
    apply = intrinsic(lambda _, a, b: _lanewise((a, b), *emitters))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if Vector in (type(a), type(b)) else None)


for _name, _on_floats, _on_integers in [
    ("add", ir.IRBuilder.fadd, ir.IRBuilder.add),
    ("sub", ir.IRBuilder.fsub, ir.IRBuilder.sub),
    ("mul", ir.IRBuilder.fmul, ir.IRBuilder.mul),
    ("truediv", ir.IRBuilder.fdiv, None),
    ("and", None, ir.IRBuilder.and_),
    ("or", None, ir.IRBuilder.or_),
    ("lshift", None, ir.IRBuilder.shl),
    ("rshift", None, ir.IRBuilder.ashr),
]:
    _define(getattr(operator, f"__{_name}__"), _on_floats, _on_integers)
    _define(getattr(operator, f"__i{_name}__"), _on_floats, _on_integers)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), *_compare(_symbol), types.boolean)

_absolute = intrinsic(lambda _, a: _lanewise((a,), _llvm("fabs")))
_negative = intrinsic(lambda _, a: _lanewise((a,), ir.IRBuilder.fneg, ir.IRBuilder.neg))
_lane = intrinsic(lambda _, a, i: (a.dtype(a, types.intp), lambda _, ir_, __, values: ir_.extract_element(*values)))
overload(abs)(lambda a: (lambda a: _absolute(a)) if isinstance(a, Vector) else None)
overload(operator.neg)(lambda a: (lambda a: _negative(a)) if isinstance(a, Vector) else None)
overload(operator.getitem)(lambda a, i: (lambda a, i: _lane(a, i)) if isinstance(a, Vector) else None)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane: int32 for an integer, otherwise float32."""
    kind = Vector(types.int32 if isinstance(value, types.Integer) else types.float32)
    return kind(value), lambda context, builder, _, values: _as_vector(context, builder, values[0], value, kind)


@intrinsic
def iota(_: Any) -> Any:
    """0.0, 1.0, 2.0 and so on."""
    kind = Vector(types.float32)
    return kind(), lambda *_: ir.Constant(kind.llvm, [float(lane) for lane in range(LANES)])


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""
    return _lanewise((a, b, c), _llvm("fmuladd"))


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller one, or `b` if either is NaN."""
    return _lanewise((a, b), *_choose("<"))


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger one, or `b` if either is NaN."""
    return _lanewise((a, b), *_choose(">"))


@intrinsic
def floor(_: Any, a: Any) -> Any:
    return _lanewise((a,), _llvm("floor"))


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return _lanewise((a,), _llvm("sqrt"))


@intrinsic
def to_int(_: Any, a: Any) -> Any:
    """Round towards zero, to int32."""
    return _lanewise((a,), lambda ir_, a: ir_.fptosi(a, Vector(types.int32).llvm), None, types.int32)


@intrinsic
def to_float(_: Any, a: Any) -> Any:
    return _lanewise((a,), None, lambda ir_, a: ir_.sitofp(a, Vector(types.float32).llvm), types.float32)


@intrinsic
def reinterpret(_: Any, a: Any) -> Any:
    """The bits of float32 lanes as int32, or the reverse."""
    kind = Vector(types.int32 if a.dtype == types.float32 else types.float32)
    return kind(a), lambda _, builder, __, values: builder.bitcast(values[0], kind.llvm)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where `mask` holds, and `b` elsewhere. One of the two may be a scalar."""
    kind = a if isinstance(a, Vector) else b

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        choices = (_as_vector(context, builder, values[i], given, kind) for i, given in ((1, a), (2, b)))
        return builder.select(values[0], *choices)

    return kind(mask, a, b), generate


def _reduce(a: Vector, on_floats: Any, on_integers: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value, join = values[0], on_floats if a.dtype == types.float32 else on_integers
        while (half := value.type.count // 2) > 0:
            value = join(builder, *(_shuffle(builder, value, value, [*range(at, at + half)]) for at in (0, half)))
        return builder.extract_element(value, _INT(0))

    return a.dtype(a), generate


@intrinsic
def total(_: Any, a: Any) -> Any:
    """The sum of the lanes."""
    return _reduce(a, ir.IRBuilder.fadd, ir.IRBuilder.add)


@intrinsic
def lowest(_: Any, a: Any) -> Any:
    """The smallest lane."""
    return _reduce(a, *_choose("<"))


@intrinsic
def permute(_: Any, window: Any, indices: Any) -> Any:
    """`window[indices % LANES]`, for float32 lanes and int32 indices."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if LANES == 16 and "+avx512f" in _FEATURES:
            return _call(builder, "llvm.x86.avx512.permvar.sf.512", window.llvm, *values)
        if LANES == 8 and "+avx2" in _FEATURES:
            return _call(builder, "llvm.x86.avx2.permps", window.llvm, _in_register(builder, values[0]), values[1])
        lanes = builder.and_(values[1], ir.Constant(indices.llvm, [LANES - 1] * LANES))
        return _assemble(builder, window, lanes, lambda lane: builder.extract_element(values[0], lane))

    return window(window, indices), generate


def _assemble(builder: Any, kind: Vector, indices: Any, fetch: Callable[[Any], Any]) -> Any:
    result = kind.llvm(ir.Undefined)
    for lane in range(LANES):
        result = builder.insert_element(result, fetch(builder.extract_element(indices, _INT(lane))), _INT(lane))
    return result


def _address(context: Any, builder: Any, kind: Any, place: Any, target: Any) -> Any:
    """A pointer to a `target`, a vector or one element, at the `place` (array, flat offset)."""
    array, offset = place
    if kind.layout != "C":
        raise TypeError(f"Vectors need a C-contiguous array, not {kind}.")
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        last = builder.add(offset, offset.type(getattr(target, "count", 1) - 1))
        for end in (offset, last):
            cgutils.do_boundscheck(context, builder, end, fields.nitems)
    return builder.bitcast(builder.gep(fields.data, [offset]), target.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """`array.flat[offset : offset + LANES]`."""
    kind = Vector(array.dtype)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values, kind.llvm), align=4, typ=kind.llvm)

    return kind(array, types.intp), generate


@intrinsic
def element(_: Any, array: Any, offset: Any) -> Any:
    """`array.flat[offset]`, without numba's test for a negative index."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values, context.get_data_type(array.dtype)))

    return array.dtype(array, types.intp), generate


@intrinsic
def splat_four(_: Any, array: Any, offset: Any) -> Any:
    """A tuple of the splats of `array.flat[offset : offset + 4]`, for the price of one load."""
    kind = types.UniTuple(Vector(array.dtype), 4)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        quad = ir.VectorType(_ELEMENTS[array.dtype], 4)
        four = builder.load(_address(context, builder, array, values, quad), align=4, typ=quad)
        tiled = _in_register(builder, _shuffle(builder, four, four, [lane % 4 for lane in range(LANES)]))
        splats = [_shuffle(builder, tiled, tiled, [lane // 4 * 4 + i for lane in range(LANES)]) for i in range(4)]
        return context.make_tuple(builder, kind, splats)

    return kind(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """`array.flat[offset : offset + LANES] = vector`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values[:2], vector.llvm), align=4)

    return types.void(array, types.intp, Vector(array.dtype)), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line of `array.flat[offset]`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, array, values, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))  # read, to L2, data

    return types.void(array, types.intp), generate


@intrinsic
def gather(_: Any, array: Any, offset: Any, indices: Any) -> Any:
    """`array.flat[offset + indices]`: several times slower than `load` and `permute`, but of any reach."""
    kind = Vector(array.dtype)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def fetch(index: Any) -> Any:
            place = builder.add(values[1], builder.sext(index, values[1].type))
            return builder.load(_address(context, builder, array, (values[0], place), kind.llvm.element))

        return _assemble(builder, kind, values[2], fetch)

    return kind(array, types.intp, indices), generate


@intrinsic
def transpose(_: Any, source: Any, start: Any, stride: Any, target: Any, target_start: Any, target_stride: Any) -> Any:
    """Copy a LANES x LANES block, transposed. Its rows begin at flat offsets `start`, `start + stride` and so on."""
    kind = Vector(source.dtype).llvm

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        def row(array_kind: Any, rows: Any, index: int) -> Any:
            array, first, step = rows
            offset = builder.add(first, builder.mul(step, step.type(index)))
            return _address(context, builder, array_kind, (array, offset), kind)

        rows = [builder.load(row(source, values[:3], i), align=4, typ=kind) for i in range(LANES)]
        for bit in (1 << power for power in range(LANES.bit_length() - 1)):  # swap this bit of row and lane
            low = [LANES + lane - bit if lane & bit else lane for lane in range(LANES)]
            orders = (low, [lane + bit for lane in low])
            rows = [_shuffle(builder, rows[i & ~bit], rows[i | bit], orders[bool(i & bit)]) for i in range(LANES)]
        for i, value in enumerate(rows):
            builder.store(value, row(target, values[3:], i), align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


@intrinsic(prefer_literal=True)
def scratch(_: Any, count: Any, dtype: Any) -> Any:
    """A flat array of zeros on the calling function's stack, aligned for vectors. `count` must be a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        item, length = context.get_data_type(kind.dtype), count.literal_value
        with builder.goto_entry_block():
            block = builder.alloca(ir.ArrayType(item, length))
            block.align = 64
        data, size = builder.bitcast(block, item.as_pointer()), context.get_abi_sizeof(item)
        cgutils.memset(builder, data, cgutils.intp_t(length * size), 0)
        array = context.make_array(kind)(context, builder)
        shape, strides = [cgutils.intp_t(length)], [cgutils.intp_t(size)]
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
        return array._getvalue()

    return kind(count, dtype), generate
