"""The kernel cache, on a small package whose source the tests edit."""

import gc
import importlib
import sys

import pytest
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

from tuner.kernels import compilation

KERNEL = """
from tuner.kernels.compilation import compiled
{imports}

@compiled()
def {name}():
    return {body}
"""


@pytest.fixture
def load_caller(tmp_path, monkeypatch):
    """Return a function that writes `callee`, reimports `caller`, and returns that kernel."""
    directory = tmp_path / "tuner"
    (directory / "sample").mkdir(parents=True)
    monkeypatch.setattr(compilation, "_PACKAGE_DIRECTORY", directory)
    monkeypatch.setattr(compilation, "user_cache_path", lambda _: tmp_path / "home")
    monkeypatch.setattr(compilation.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("tuner.__path__", [str(directory)])

    def write_module(name, body, imports=""):
        (directory / f"sample/{name}.py").write_text(
            KERNEL.format(name=name, body=body, imports=imports)
        )

    def unload_modules():
        compilation.compute_source_digest.cache_clear()
        for name in [name for name in sys.modules if name.startswith("tuner.sample")]:
            del sys.modules[name]

    def load_kernel(value):
        unload_modules()
        write_module("callee", value)
        importlib.invalidate_caches()
        return importlib.import_module("tuner.sample.caller").caller

    write_module("middle", "callee()", "from tuner.sample.callee import callee")
    write_module("caller", "middle()", "from tuner.sample.middle import middle")
    yield load_kernel
    unload_modules()


def run_kernel(kernel):
    """Return the kernel's result, and whether the cache was hit."""
    return kernel(), bool(kernel.stats.cache_hits)


def test_editing_callee_invalidates_caller_cache(load_caller):
    assert [run_kernel(load_caller(value)) for value in (1, 1, 2)] == [
        (1, False),
        (1, True),
        (2, False),
    ]


def test_read_only_install_uses_user_cache_directory(load_caller, tmp_path):
    (tmp_path / "tuner/__pycache__").touch()  # A file blocks the directory even for root.
    assert [run_kernel(load_caller(1)) for _ in range(2)] == [(1, False), (1, True)]
    assert list(tmp_path.glob("home/kernels/*/*.nbi"))


def test_kernels_run_without_writable_cache(load_caller, tmp_path):
    (tmp_path / "tuner/__pycache__").touch()
    (tmp_path / "home").touch()
    assert run_kernel(load_caller(1)) == (1, False)


def test_cache_is_keyed_by_lane_count(load_caller, monkeypatch):
    hits = []
    for lanes in (8, 16, 8):
        monkeypatch.setattr(compilation, "LANES", lanes)
        hits.append(run_kernel(load_caller(1))[1])
    assert hits == [False, False, True]


def test_callee_is_also_callable_from_python(load_caller):
    assert load_caller(7)() == sys.modules["tuner.sample.callee"].callee() == 7


def test_global_numba_settings_are_restored(load_caller):
    load_caller(1)()
    assert type(cpu_target.target_context.codegen().create_library("other")) is JITCodeLibrary
    assert gc.isenabled()
    assert not compilation.config.CACHE_LOCATOR_CLASSES


def test_user_cache_locator_does_not_disable_invalidation(load_caller, monkeypatch):
    monkeypatch.setattr(compilation.config, "CACHE_LOCATOR_CLASSES", "InTreeCacheLocator")
    assert [load_caller(value)() for value in (1, 2)] == [1, 2]
    assert compilation.config.CACHE_LOCATOR_CLASSES == "InTreeCacheLocator"
