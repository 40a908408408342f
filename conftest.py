import pytest

import tuner


@pytest.fixture
def restore_registry():
    """Undo the test's calls to `tuner.register`."""
    from tuner.estimators.registry import LEARNERS, METHODS, MODELS

    saved = [(table, dict(table)) for table in (LEARNERS, METHODS, MODELS)]
    yield
    for table, entries in saved:
        table.clear()
        table.update(entries)


@pytest.fixture(autouse=True)
def isolate_doctest(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("restore_registry")


def pytest_collection_modifyitems(items):
    """Leave the commands' doctests to tests/test_api_reference.py, which runs them in order."""

    def is_command_example(item):
        package, _, name = item.name.rpartition(".")
        return package.startswith("tuner.api.") and name in tuner.__all__

    items[:] = [item for item in items if not is_command_example(item)]
