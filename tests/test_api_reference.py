import doctest
import runpy

from tests.conftest import ROOT

REFERENCE = ROOT / "docs/api.md"


def test_reference_is_current():
    expected = runpy.run_path(ROOT / "docs/build_api.py")["build_reference"]()
    assert REFERENCE.read_text("utf-8") == expected, "Run: python docs/build_api.py"


def test_examples_run(ray, restore_registry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A blank line ends an example's expected output, and a code fence does not.
    text = REFERENCE.read_text("utf-8").replace("\n```", "\n\n```")
    examples = doctest.DocTestParser().get_doctest(text, {}, "api.md", str(REFERENCE), 0)
    results = doctest.DocTestRunner().run(examples)
    assert results.attempted
    assert not results.failed
