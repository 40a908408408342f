"""The kernels at the other SIMD width, and cross-compiled for other processors."""

import os
import re
import subprocess
import sys

import pytest
from llvmlite import binding as llvm
from numba.core.dispatcher import Dispatcher

from tests.conftest import ROOT
from tuner.core.errors import InputError
from tuner.evaluation.kernels import compile_model
from tuner.kernels import compilation
from tuner.kernels.compilation import LANES

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
# The target processor and register prefix for each SIMD width.
X86_FOR_LANES = {8: ("znver3", "ymm"), 16: ("icelake-server", "zmm")}


def find_kernels(*models):
    """Return the kernels that Python calls, in the packages of these models' learners."""
    kernels_by_name = {}
    for model, package in models:
        compile_model(model)
        modules = [
            module
            for name, module in sys.modules.items()
            if name.startswith(f"tuner.learners.{package}")
        ]
        values = (value for module in modules for value in vars(module).values())
        kernels = (value for value in values if isinstance(value, Dispatcher) and value.overloads)
        kernels_by_name |= {
            f"{value.py_func.__module__}.{value.__name__}": value for value in kernels
        }
    # That kernel is called only on x86.
    return {
        name: kernel
        for name, kernel in kernels_by_name.items()
        if not name.endswith("_set_denormal_mode")
    }


def emit_assembly(kernel, triple, cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, opt=3)
    source = str(next(iter(kernel.overloads.values())).library._get_module_for_linking())
    # x86 code generation has rewritten Numba's reference counting in place. A call replaces it.
    source = re.sub(
        r"llvm\.x86\.atomic(.*)", lambda m: "count" + m[1].replace("immarg", ""), source
    )
    assert "llvm.x86" not in source  # LLVM would abort the whole process.
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = triple, str(machine.target_data)
    return machine.emit_assembly(module)


def iter_innermost_loops(code):
    """Yield the basic blocks that branch to their own label."""
    for label, block in re.findall(r"^(\.LBB\w+):(.*?)(?=^\.L)", code, re.M | re.S):
        if jump := re.search(rf"\sj\w+\s+{re.escape(label)}$", block, re.M):
            yield block[: jump.start()]


def test_kernels_compile_for_arm_with_neon():
    models = [("sea-svm", "svm"), ("sea-srbm", "networks"), ("online-knn", "knn")]
    models += [("sea-mlp", "networks"), ("online-linear", "linear"), ("online-forest", "trees")]
    code = {
        name: emit_assembly(kernel, ARM, "neoverse-n1")
        for name, kernel in find_kernels(*models).items()
    }
    vectorized = {name.split(".")[2] for name in code if re.search(r"fmla\s+v\d+\.4s", code[name])}
    assert vectorized >= {"svm", "networks", "knn", "linear"}


def test_matmul_loops_use_full_registers_without_spills():
    cpu, register = X86_FOR_LANES[LANES]
    kernels = find_kernels(("sea-svm", "svm"), ("sea-srbm", "networks"))
    for name in (
        "predict_one_vs_one",
        "propagation.forward",
        "propagation.backward",
        "gram_cd._run_cd_epoch",
    ):
        (kernel,) = (kernel for full_name, kernel in kernels.items() if full_name.endswith(name))
        # The sigmoid's polynomial also multiplies and adds, but only it divides.
        loops = [
            loop
            for loop in iter_innermost_loops(emit_assembly(kernel, X86, cpu))
            if "vdivps" not in loop
        ]
        products = [
            loop for loop in loops if len(re.findall(rf"vfmadd231ps.*%{register}", loop)) >= 10
        ]
        assert products, name
        assert not [loop for loop in products if re.search(r"%[xyz]mm.*\(%rsp\)", loop)], name


def test_other_simd_width_matches_and_loads_saved_models():
    files = ["networks/test_network_kernels.py", "test_svm.py", "../persistence/test_format_1.py"]
    tests = [*(str(ROOT / "tests/learners" / file) for file in files), __file__]
    selection = "matmul or contrastive or test_svm.py or [sea-svm] or [sea-srbm]"
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", selection, *tests],
        cwd=ROOT,
        env=os.environ | {"TUNER_LANES": str(8 + 16 - LANES)},
        capture_output=True,
        text=True,
    )
    assert not process.returncode, process.stdout


@pytest.mark.parametrize(
    ("features", "lanes"),
    [("+avx2,+avx512f", 16), ("+avx2,-avx512f", 8), ("+avx512fp16", 8), ("+neon", 8), ("", 8)],
)
def test_lane_count_follows_cpu_features(features, lanes, monkeypatch):
    monkeypatch.delenv("TUNER_LANES", raising=False)
    monkeypatch.setattr(compilation.config, "CPU_FEATURES", features)
    assert compilation._detect_lane_count() == lanes


def test_rejects_unsupported_lane_count(monkeypatch):
    monkeypatch.setenv("TUNER_LANES", "12")
    with pytest.raises(InputError, match="8 or 16"):
        compilation._detect_lane_count()
