"""Numba compilation with an on-disk cache that is invalidated by the source of callees too.

Numba's default cache checks only the file that defines a kernel, so after an upgrade it would run
stale copies of the kernel's callees. Here the cache key is a digest of all imported source.

Numba also optimizes each callee and emits machine code for it, then repeats both in every caller.
Here both happen once, in the kernel that Python calls. Numba has no hook for that, so `_Kernel`
and `_Library` extend its internals.
"""

import gc
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from numba import config, types
from numba.core import caching, codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from platformdirs import user_cache_path

from tuner.core.errors import InputError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_IMPORT_PATTERN = re.compile(rb"^from tuner\.([\w.]+) import", re.MULTILINE)


def _detect_lane_count() -> int:
    if requested := os.environ.get("TUNER_LANES"):
        if requested not in ("8", "16"):
            raise InputError(f"TUNER_LANES={requested} is not valid: use 8 or 16, or unset it.")
        return int(requested)
    features = config.CPU_FEATURES
    features = codegen.get_host_cpu_features() if features is None else features
    return 16 if "+avx512f" in features.split(",") else 8


# float32 lanes per SIMD register. On ARM, 8 lanes occupy a pair of NEON's 32 registers.
LANES = _detect_lane_count()


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator equivalent to `numba.njit(cache=True, **options)`."""

    def decorate(function: Callable[..., Any]) -> Any:
        kernel = _Kernel(function, {}, {"nopython": True, "no_cfunc_wrapper": True, **options})
        # The setting is process-wide, so it is restored for other libraries' kernels.
        previous_locators = config.CACHE_LOCATOR_CLASSES
        config.CACHE_LOCATOR_CLASSES = f"{__name__}.{_CacheLocator.__name__}"
        try:
            with suppress(RuntimeError):  # No writable directory: each process recompiles.
                kernel.enable_caching()
        finally:
            config.CACHE_LOCATOR_CLASSES = previous_locators
        return kernel

    return decorate


# LLVM inlines these, so SIMD vectors stay in registers. They have no reference counting, so they
# compile quickly but cannot allocate or return a view.
inlined = compiled(forceinline=True, _nrt=False, error_model="numpy")


class _Kernel(CPUDispatcher):
    @cached_property
    def _numba_type_(self) -> Any:
        """The type that other kernels call: a second dispatcher, without a CPython wrapper."""
        options = self.targetoptions | {"no_cpython_wrapper": True}
        self._callee_dispatcher = CPUDispatcher(self.py_func, {}, options)
        return types.Dispatcher(self._callee_dispatcher)

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, _defer_callee_codegen():
            return super().compile(signature)


@contextmanager
def _defer_callee_codegen() -> Iterator[None]:
    generator, was_gc_enabled = cpu_target.target_context.codegen(), gc.isenabled()
    previous_class, generator._library_class = generator._library_class, _Library
    gc.disable()  # Garbage collection takes a tenth of the compilation time.
    try:
        yield
    finally:
        generator._library_class = previous_class
        if was_gc_enabled:
            gc.enable()


class _Library(codegen.JITCodeLibrary):
    """Keeps code without a CPython wrapper as LLVM IR, since it is only linked into callers."""

    _is_callee = False

    def _optimize_functions(self, module: Any) -> None:
        """Run Numba's function passes, but build no pass manager for declarations."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        names = (function.name for function in self._final_module.functions)
        self._is_callee = not any(name.startswith(("_ZN7cpython", "cfunc.")) for name in names)
        if not self._is_callee:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self._is_callee:
            self._finalize_dynamic_globals()
            self._finalized = True
        else:
            super()._finalize_final_module()

    @property
    def codegen(self) -> Any:
        return self if self._is_callee else self._codegen

    def set_env(self, name: str, environment: Any) -> None:
        """Replace `Codegen.set_env` for a callee, which has no environment symbol to set."""


def get_cache_directory(function: Callable[..., Any]) -> Path | None:
    """Return the cache directory of `function`'s module, or None if no directory is writable.

    The path changes whenever the source of the module, or of one of its imports, changes.
    """
    locator = _CacheLocator.from_function(function, function.__code__.co_filename)
    return Path(locator.get_cache_path()) if locator else None


@cache
def compute_source_digest(file: Path) -> str:
    """Hash a module and its transitive imports within this package."""
    sources, pending = {}, [file]
    while pending:
        if (path := pending.pop()) not in sources and path.is_file():
            sources[path] = source = path.read_bytes()
            for name in _IMPORT_PATTERN.findall(source):
                parts = name.decode().split(".")
                pending.append(_PACKAGE_DIRECTORY.joinpath(*parts).with_suffix(".py"))
    return hashlib.sha256(b"".join(sources.values())).hexdigest()[:16]


class _CacheLocator(caching.InTreeCacheLocator):
    """Uses the first writable of NUMBA_CACHE_DIR, the package's __pycache__ and the user cache.

    The subdirectory depends on the source and not on its path, so checkouts can share a cache.
    """

    def __init__(self, function: Callable[..., Any], file: str, root: Path) -> None:
        super().__init__(function, file)
        # Numba's index within the directory is keyed by processor.
        digest = compute_source_digest(Path(file))
        self._cache_path = str(root / f"{function.__module__}-{digest}-{LANES}")

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> _CacheLocator | None:
        roots = config.CACHE_DIR, _PACKAGE_DIRECTORY / "__pycache__", user_cache_path("tuner")
        for root in filter(None, roots):
            with suppress(OSError):
                locator = cls(function, file, Path(root, "kernels"))
                locator.ensure_cache_path()
                return locator
        return None
