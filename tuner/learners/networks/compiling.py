"""Compilation options of the network kernels, and their floating-point mode."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from tuner.kernels.compilation import compiled

# These kernels never allocate, so they omit reference counting, which would cost a small network
# more than its arithmetic.
kernel = compiled(nogil=True, _nrt=False, error_model="numpy")
# Without reference counting a function cannot return a view, so these are inlined in Numba's IR.
ir_inlined = njit(inline="always")

_IS_X86 = platform.machine().lower() in {"x86_64", "amd64"}
_FLUSH_TO_ZERO = 0x8040  # The FTZ and DAZ bits of MXCSR.


@intrinsic
def _update_mxcsr(_: Any, and_mask: Any, or_mask: Any) -> Any:
    """Set MXCSR to (MXCSR & and_mask) | or_mask, and return its previous value."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        slot = cgutils.alloca_once(builder, ir.IntType(32))

        def call_intrinsic(name: str) -> None:
            function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
            function = cgutils.get_or_insert_function(
                builder.module, function_type, f"llvm.x86.sse.{name}"
            )
            builder.call(function, [builder.bitcast(slot, cgutils.voidptr_t)])

        call_intrinsic("stmxcsr")
        previous = builder.load(slot)
        builder.store(builder.or_(builder.and_(previous, args[0]), args[1]), slot)
        call_intrinsic("ldmxcsr")
        return previous

    return types.int32(types.int32, types.int32), codegen


@kernel
def _set_denormal_mode(bits: int) -> int:
    return _update_mxcsr(~_FLUSH_TO_ZERO, bits) & _FLUSH_TO_ZERO


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Flush denormals to zero in this thread: decaying momentum makes them, and they slow x86."""
    if not _IS_X86:
        yield
        return
    previous = _set_denormal_mode(_FLUSH_TO_ZERO)
    try:
        yield
    finally:
        _set_denormal_mode(previous)
