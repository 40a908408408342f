import pytest

from tests.support.sales import get_labels
from tuner.core.errors import InputError
from tuner.datasets.source import compute_fingerprint, open_stream
from tuner.io import river

datasets = pytest.importorskip("river.datasets")


def test_reads_dataset_rows_and_labels():
    stream, pairs = open_stream(datasets.Phishing()), list(datasets.Phishing())
    assert (stream.name, get_labels(stream)) == ("Phishing", [y for _, y in pairs])
    assert stream.X.to_dict("records") == [x for x, _ in pairs]
    for source in (pairs, datasets.Phishing().take(2000)):
        assert compute_fingerprint(open_stream(source)) == compute_fingerprint(stream)


def test_infinite_dataset_requires_rows_option():
    with pytest.raises(InputError, match=r"SEA has no end.*rows="):
        open_stream(datasets.synth.SEA())
    assert open_stream(datasets.synth.SEA(seed=0), rows=50).X.shape == (50, 3)


def test_reads_feature_that_first_appears_in_later_block(monkeypatch):
    monkeypatch.setattr(river, "_BLOCK_ROWS", 2)
    pairs = [({"label": 0.5}, "a"), ({"label": 1.5}, "b"), ({"label": 1, "new": 2.5}, "a")]
    stream = open_stream(pairs)
    assert stream.X.fillna(0).to_dict("list") == {"label": [0.5, 1.5, 1], "new": [0, 0, 2.5]}
    assert get_labels(stream) == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("source", "message"),
    [(datasets.TrumpApproval(), "for regression"), (iter([1]), "pairs"), (iter([]), "only once")],
)
def test_rejects_unsupported_source(source, message):
    with pytest.raises(InputError, match=message):
        open_stream(source)
