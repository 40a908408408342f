"""Digests of a model's source code, which invalidate stored runs."""

import hashlib
import sys
from importlib.metadata import version
from pathlib import Path

from tuner.estimators import external
from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import BlendSpec, get_members

_LIBRARIES = ("numpy", "numba", "scikit-learn", "lightgbm")


def compute_code_digest(configuration: Configuration) -> str:
    """Digest the source of this package, and of those that define the model's classes."""
    model, params = configuration.model, configuration.params
    members = (
        [member for member, _ in get_members(params)] if isinstance(model, BlendSpec) else [model]
    )
    components: list[type | None] = [
        component for member in members for component in (member.method, member.learner)
    ]
    components += external.parse_estimator_spec(model.estimator).classes if model.estimator else []
    classes = [base for component in components if component for base in component.__mro__]
    packages = {cls.__module__.partition(".")[0] for cls in classes} - sys.stdlib_module_names
    digest = hashlib.sha256(" ".join(map(version, _LIBRARIES)).encode())
    for path in sorted({path for package in packages for path in _list_source_files(package)}):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _list_source_files(name: str) -> list[Path]:
    """Return a package's files, or a lone module with those beside it, which it may import."""
    module = sys.modules.get(name)
    paths = [path for root in getattr(module, "__path__", ()) for path in Path(root).rglob("*.py")]
    if not paths and (file := getattr(module, "__file__", None)):
        paths = list(Path(file).parent.glob("*.py"))
    return list(filter(Path.is_file, paths))
