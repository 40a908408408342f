"""Explicit SIMD for Numba kernels: a vector type of float32 lanes, and its intrinsics.

Numba's auto-vectorizer does not keep a tile of accumulators in registers, and may reorder
additions. Here the order is the one written, so a lane's result never depends on other lanes.
LLVM splits a wide vector into native registers, so any width runs on any processor, but only a
power-of-two width stays in registers across loop iterations.

Widths must be compile-time constants. Offsets count elements from the start of a C-contiguous
array of any shape, and are not bounds-checked. Vectors support + − × / < >, with each other and
with scalars; a comparison gives 1.0 or 0.0 in each lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from tuner.kernels.compilation import inlined


class SimdVector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"float32x{width}")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: SimdVector) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.width))


def _broadcast(context: Any, builder: Any, value: Any, source: Any, lanes: SimdVector) -> Any:
    if isinstance(source, SimdVector):
        return value
    vector, index = context.get_value_type(lanes), ir.IntType(32)
    scalar = context.cast(builder, value, source, types.float32)
    first = builder.insert_element(vector(ir.Undefined), scalar, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, lanes.width)(None))


def _get_pointer(context: Any, builder: Any, signature: Any, args: Any, lanes: SimdVector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), context.get_value_type(lanes).as_pointer())


def _is_contiguous_float32(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic(prefer_literal=True)
def broadcast(_: Any, value: Any, width: Any) -> Any:
    """full(value, width): broadcast a scalar to every lane."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    lanes = SimdVector(width.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(context, builder, args[0], signature.args[0], lanes)

    return lanes(value, width), codegen


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """load(array, offset, width): read `width` consecutive elements."""
    if not (_is_contiguous_float32(array) and isinstance(width, types.IntegerLiteral)):
        return None
    lanes = SimdVector(width.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, args, lanes), align=4)

    return lanes(array, offset, width), codegen


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """store(array, offset, lanes): write the lanes to consecutive elements."""
    if not (_is_contiguous_float32(array) and array.mutable and isinstance(lanes, SimdVector)):
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _get_pointer(context, builder, signature, args, lanes), align=4)

    return types.void(array, offset, lanes), codegen


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """prefetch(array, offset): start fetching an element's cache line. Any offset is safe."""
    if not _is_contiguous_float32(array):
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _get_pointer(context, builder, signature, args, SimdVector(1))
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        # Arguments: read access, L2 locality, data cache.
        builder.call(function, [pointer, int32(0), int32(2), int32(1)])

    return types.void(array, offset), codegen


@intrinsic
def view_matrix(_: Any, array: Any, offset: Any, n_rows: Any, n_columns: Any) -> Any:
    """view_matrix(array, offset, n_rows, n_columns): a view that does not keep `array` alive.

    Unlike slicing and reshaping, it has no overhead, which matters for small matrices.
    """
    if not _is_contiguous_float32(array):
        return None
    result = array.copy(ndim=2)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        view = context.make_array(result)(context, builder)
        strides = [builder.mul(args[3], source.itemsize), source.itemsize]
        data = builder.gep(source.data, [args[1]])
        context.populate_array(
            view, data=data, shape=args[2:], strides=strides, itemsize=source.itemsize, meminfo=None
        )
        return view._getvalue()

    return result(array, types.intp, types.intp, types.intp), codegen


def _build_reduction(lanes: Any, emit: Callable[..., Any]) -> Any:
    """Return the signature and codegen of a tree reduction. The width must be a power of two."""
    if not isinstance(lanes, SimdVector) or lanes.width.bit_count() != 1:
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, index = args[0], ir.IntType(32)
        while half := vector.type.count // 2:
            masks = [
                ir.VectorType(index, half)(list(range(start, start + half))) for start in (0, half)
            ]
            vector = emit(builder, *(builder.shuffle_vector(vector, vector, p) for p in masks))
        return builder.extract_element(vector, index(0))

    return types.float32(lanes), codegen


@intrinsic
def reduce_sum(_: Any, lanes: Any) -> Any:
    """Return the horizontal sum of the lanes, by tree reduction."""
    return _build_reduction(lanes, ir.IRBuilder.fadd)


@intrinsic
def reduce_min(_: Any, lanes: Any) -> Any:
    """Return the horizontal minimum of the lanes."""
    return _build_reduction(lanes, _make_selection("<"))


def _build_elementwise(emit: Callable[..., Any], *operands: Any) -> Any:
    """Return the signature and codegen of `emit(builder, *vectors)`, broadcasting scalars."""
    lanes = next((operand for operand in operands if isinstance(operand, SimdVector)), None)
    if lanes is None:
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, lanes) for pair in pairs))

    return lanes(*operands), codegen


def _make_llvm_call(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        vector = vectors[0].type
        signature = ir.FunctionType(vector, [vector] * len(vectors))
        full_name = f"llvm.{name}.v{vector.count}f32"
        function = cgutils.get_or_insert_function(builder.module, signature, full_name)
        return builder.call(function, vectors)

    return emit


def _make_comparison(relation: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(relation, a, b), a.type)


def _make_selection(relation: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(relation, a, b), a, b)


def _make_binary_intrinsic(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _build_elementwise(emit, a, b))


def _register_operators(operations: list[Any], emit: Callable[..., Any]) -> None:
    """Unlike an overload, this compiles no function for each pair of types."""

    def infer_type(a: Any, b: Any) -> Any:
        return next((operand for operand in (a, b) if isinstance(operand, SimdVector)), None)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _build_elementwise(emit, *signature.args)[1](context, builder, signature, args)

    for operation in operations:
        type_callable(operation)(lambda _: infer_type)
        for operands in (
            (SimdVector, SimdVector),
            (SimdVector, types.Number),
            (types.Number, SimdVector),
        ):
            lower_builtin(operation, *operands)(codegen)


_register_operators([operator.add, operator.iadd], ir.IRBuilder.fadd)
_register_operators([operator.sub, operator.isub], ir.IRBuilder.fsub)
_register_operators([operator.mul, operator.imul], ir.IRBuilder.fmul)
_register_operators([operator.truediv], ir.IRBuilder.fdiv)
_register_operators([operator.lt], _make_comparison("<"))
_register_operators([operator.gt], _make_comparison(">"))
minimum = _make_binary_intrinsic(_make_selection("<"))
maximum = _make_binary_intrinsic(_make_selection(">"))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """fma(a, b, c): a × b + c."""
    return _build_elementwise(_make_llvm_call("fmuladd"), a, b, c)


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    return _build_elementwise(_make_llvm_call("fabs"), a)


@intrinsic
def compute_nonzero_mask(_: Any, lanes: Any) -> Any:
    """nonzero_bits(lanes): a bit mask of the nonzero lanes, of which there are at most 64."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered("!=", args[0], args[0].type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(lanes.width)), ir.IntType(64))

    return types.uint64(lanes), codegen


@intrinsic
def _floor(_: Any, a: Any) -> Any:
    return _build_elementwise(_make_llvm_call("floor"), a)


@intrinsic
def _exp2(_: Any, exponent: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        integers = ir.VectorType(ir.IntType(32), vector.type.count)
        biased = builder.add(builder.fptosi(vector, integers), integers([127] * integers.count))
        return builder.bitcast(builder.shl(biased, integers([23] * integers.count)), vector.type)

    return _build_elementwise(emit, exponent)


@inlined
def exp(x: Any) -> Any:
    """Return e^x to float32 precision, with x clipped to ±60 so that no denormal results."""
    x = minimum(maximum(x, -60.0), 60.0)
    exponent = _floor(fma(x, 1.4426950408889634, 0.5))
    # Cody–Waite range reduction: ln 2 is split into two parts, the first exact in float32.
    remainder = fma(exponent, 2.1219444005469057e-4, fma(exponent, -0.693359375, x))
    series = fma(fma(fma(remainder, 1 / 720, 1 / 120), remainder, 1 / 24), remainder, 1 / 6)
    series = fma(fma(fma(series, remainder, 0.5), remainder, 1.0), remainder, 1.0)
    return series * _exp2(exponent)
