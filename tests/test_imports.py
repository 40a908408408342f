"""Imports point one way and form no cycle, including those inside functions."""

import ast
from graphlib import TopologicalSorter

import pytest

from tests.conftest import ROOT

# Each may import those before it.
PACKAGES = [
    "core",
    "kernels",
    "io",
    "datasets",
    "features",
    "learners",
    "ensembles",
    "pipeline",
    "metrics",
    "monitoring",
    "estimators",
    "persistence",
    "evaluation",
    "storage",
    "execution",
    "search",
    "reporting",
    "api",
    "server",
    "cli",
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("tuner/*/**/*.py")
}


def iter_imports(path):
    """Yield the name of each module that a file imports."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


def get_layer(module):
    return PACKAGES.index(module.split(".")[1])


IMPORTS = {module: set(iter_imports(path)) for module, path in MODULES.items()}
INTERNAL_IMPORTS = {module: imports & MODULES.keys() for module, imports in IMPORTS.items()}


def test_every_package_has_a_layer():
    assert {module.split(".")[1] for module in MODULES} == set(PACKAGES)


def test_imports_point_to_lower_layers():
    violations = [
        (module, imported)
        for module, imports in INTERNAL_IMPORTS.items()
        for imported in imports
        if get_layer(imported) > get_layer(module)
    ]
    assert violations == []


def test_imports_form_no_cycle():
    assert len([*TopologicalSorter(INTERNAL_IMPORTS).static_order()]) == len(MODULES)


@pytest.mark.parametrize(
    ("library", "allowed_prefixes"),
    [("sqlalchemy", ("tuner.storage.", "tuner.io.sql")), ("ray", ("tuner.execution.",))],
)
def test_library_stays_in_its_package(library, allowed_prefixes):
    importers = [m for m in IMPORTS if library in {name.split(".")[0] for name in IMPORTS[m]}]
    assert importers
    assert [module for module in importers if not module.startswith(allowed_prefixes)] == []
