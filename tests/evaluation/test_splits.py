import numpy as np
import pytest

from tuner.core.errors import InputError
from tuner.evaluation.splits import ValidationScheme

Y = np.repeat([0, 1], [60, 30])


@pytest.mark.parametrize(
    "text",
    ["holdout", "plain-holdout", "5x-holdout", "2x-plain-holdout", "10-fold", "3x4-fold", "loo"],
)
def test_splits_are_sorted_partitions_of_declared_count(text):
    scheme = ValidationScheme.parse(text)
    splits = list(scheme.make_splits(Y, seed=0))
    assert str(scheme) == text
    assert len(splits) == scheme.count_splits(90)
    assert np.mean([len(train) / 90 for train, _ in splits]) == pytest.approx(
        scheme.compute_train_fraction(90)
    )
    for train, test in splits:
        assert sorted([*train, *test]) == list(range(90))
        assert (list(train), list(test)) == (sorted(train), sorted(test))


@pytest.mark.parametrize(("text", "counts"), [("5x-holdout", [20, 10]), ("2x10-fold", [6, 3])])
def test_splits_are_stratified(text, counts):
    for _, test in ValidationScheme.parse(text).make_splits(Y, seed=0):
        assert np.bincount(Y[test]).tolist() == counts


def test_splits_are_seeded_and_repeats_differ():
    def list_test_rows(seed):
        return [tuple(test) for _, test in ValidationScheme.parse("3x2-fold").make_splits(Y, seed)]

    assert list_test_rows(1) == list_test_rows(1) != list_test_rows(2**40)
    assert len(set(list_test_rows(1))) == 6


def test_normalizes_scheme_aliases():
    assert str(ValidationScheme.parse(" 1×10-Fold")) == "10-fold"


@pytest.mark.parametrize("text", ["", "1-fold", "0x10-fold", "0x-holdout", "ten-fold"])
def test_rejects_unknown_scheme(text):
    with pytest.raises(InputError, match=f"Unknown validation '{text}'"):
        ValidationScheme.parse(text)


@pytest.mark.parametrize(
    ("text", "y", "message"),
    [
        ("10-fold", [0] * 20 + [1] * 3, "rarest has 3. Use 3-fold"),
        ("holdout", [0] * 20 + [1], "rarest has 1. Use plain-holdout"),
        ("holdout", [0, 0, 1, 1, 2, 2], "needs 3 rows"),
        ("loo", [0], "at least 2 rows"),
    ],
)
def test_rejects_too_few_rows(text, y, message):
    with pytest.raises(InputError, match=message):
        ValidationScheme.parse(text).make_splits(np.array(y), seed=0)
