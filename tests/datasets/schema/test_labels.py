import pandas as pd
import pytest

from tuner.core.errors import InputError
from tuner.datasets.schema.labels import match_labels, parse_labels


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (["01", "001"], ["01", "001"]),
        (["01", "02"], ["01", "02"]),
        (["+1", "-1"], [1, -1]),
        (["1.000e+00", "0.000e+00"], [1, 0]),
        (["1", "NA", "0", "", "None"], [1, 0]),
        (["yes", "NA", "no"], ["yes", "no"]),
        (["YES", "NA", "NO"], ["YES", "NO"]),
        (["EU", "NA", "APAC"], ["EU", "NA", "APAC"]),
        (["low", "NA", "high", ""], ["low", "NA", "high"]),
        (["None", "mild", "?", "bad"], ["None", "mild", "bad"]),
    ],
)
def test_text_file_labels_are_neither_merged_nor_retyped(written, classes):
    assert repr(parse_labels(written * 30, written=True).classes.tolist()) == repr(classes)


def test_declared_labels_are_all_classes():
    labels = ["yes", "NA", "Yes"]
    declared = parse_labels(pd.Series(labels * 9, dtype="category"), written=True)
    exact = parse_labels(labels * 9, written=True, exact=True)
    assert declared.classes.tolist() == exact.classes.tolist() == labels


def test_reports_merged_labels():
    assert parse_labels(["1", "0", "1.0"], written=True).notes == ("Merged labels: 1 = 1.0",)


def test_parses_prices_as_numbers_not_codes():
    with pytest.raises(InputError, match="looks continuous"):
        parse_labels([f"{i / 10:.2f}" for i in range(50)] * 3, written=True)


def test_matches_retyped_label_only_if_unambiguous():
    assert match_labels([1.2, 1.2], ["1.1", "1.10", "1.2"]) == ["1.2", "1.2"]
    assert match_labels(["001", "01"], ["01", "02"]) == ["001", "01"]
    assert match_labels(["01", "TRUE"], [1, 2]) == [1, "TRUE"]
    with pytest.raises(InputError, match=r"may be '1\.1' or '1\.10'"):
        match_labels([1.1], ["1.1", "1.10", "1.2"])
