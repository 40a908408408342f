"""Compiling ahead of the workers."""

import psutil
import pytest

from tests.support.processes import is_alive, wait_until
from tuner.evaluation import kernels
from tuner.execution.background_compiler import compile_in_background
from tuner.search.model_choice import estimate_initial_models


def list_new_children(before):
    return set(psutil.Process().children()) - before


def test_compiles_model_once_in_subprocess():
    kernels.compile_model("nb")
    kernels._get_marker_path("nb").unlink()
    before = list_new_children(set())
    with compile_in_background(["nb"]):
        wait_until(lambda: kernels.is_compiled("nb"))
    with compile_in_background(["nb"]):
        assert not list_new_children(before)


def test_subprocess_exits_with_context_manager(monkeypatch):
    monkeypatch.setattr("tuner.execution.background_compiler.is_compiled", lambda _: False)
    before = list_new_children(set())
    with compile_in_background(["sea-srbm"]):
        (process,) = list_new_children(before)
    assert not is_alive(process)


@pytest.mark.parametrize(
    ("names", "source", "first"),
    [([], "mnist-abrupt", "sea-svm"), (["GF-NB"], "mnist-abrupt", "gf-nb"), ([], "mnist", "mlp")],
)
def test_guesses_initial_models_from_arguments(names, source, first):
    assert estimate_initial_models(names, source)[0] == first
