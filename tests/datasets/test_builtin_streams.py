import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.datasets.reference import load_reference_stream
from tuner.core.errors import InputError
from tuner.datasets.builtin.catalog import load_builtin_stream
from tuner.datasets.builtin.mnist import read_mnist

GROUPS = {"": [{0, 1, 2}, {3, 4, 5}, {6, 7, 8, 9}], "-2": [{0, 1, 8}, {3, 4, 6, 7}, {2, 5, 9}]}


@pytest.fixture(scope="module")
def get_digits():
    """Find a stream's images in the training set, and check that none comes twice."""
    images, digits = read_mnist("train")
    row_by_image = {image.tobytes(): row for row, image in enumerate(images)}

    def lookup(X):
        rows = [row_by_image[image.tobytes()] for image in np.rint(X * 255).astype(np.uint8)]
        assert len(set(rows)) == len(rows)
        return digits[rows]

    return lookup


def count_digits(digits):
    return {digit: count for digit, count in enumerate(np.bincount(digits)) if count}


@pytest.mark.parametrize("suffix", GROUPS)
@pytest.mark.parametrize(("kind", "rounds"), [("abrupt", [5421]), ("recurring", [4421, 1000])])
def test_mnist_segments_have_balanced_digits(get_digits, suffix, kind, rounds):
    stream = load_builtin_stream(f"mnist-{kind}{suffix}")
    digits = get_digits(stream.X)
    assert (stream.X.shape, stream.X.dtype, stream.kind) == ((54_210, 784), np.float32, "images")
    assert_array_equal(stream.classes[stream.y], digits % 2)
    assert [count_digits(segment) for segment in np.split(digits, stream.changes)] == [
        dict.fromkeys(group, count) for count in rounds for group in GROUPS[suffix]
    ]
    assert set(digits[:100]) == GROUPS[suffix][0]


@pytest.mark.parametrize("suffix", GROUPS)
def test_gradual_mnist_has_transitions_and_maximal_segments(get_digits, suffix):
    stream = load_builtin_stream(f"mnist-gradual{suffix}")
    digits = get_digits(stream.X)
    first, second = stream.changes
    parts = np.split(digits, [first, first + 1200, second, second + 1400])
    blends, groups = parts[1::2], GROUPS[suffix]
    remaining = np.bincount(read_mnist("train")[1]) - np.bincount(np.concatenate(blends))
    assert [count_digits(part) for part in parts[::2]] == [
        dict.fromkeys(g, remaining.min()) for g in groups
    ]
    for blend, old in zip(blends, groups, strict=False):
        from_old = np.isin(blend, list(old)).reshape(4, -1).mean(axis=1)
        assert from_old == pytest.approx([7 / 8, 5 / 8, 3 / 8, 1 / 8], abs=0.08)


def test_stationary_mnist_is_stratified_and_ends_with_test_split(get_digits):
    stream = load_builtin_stream("mnist")
    labels = stream.classes[stream.y]
    assert (len(stream), stream.test_rows) == (70_000, 10_000)
    assert_array_equal(labels[:60_000], get_digits(stream.X[:60_000]))
    assert (np.sort(labels[:54_210].reshape(-1, 10)) == np.arange(10)).all()
    assert_array_equal(labels[60_000:], read_mnist("t10k")[1])
    assert (stream.head(60_010).test_rows, stream.head(100).test_rows) == (10, 0)


def test_reference_stream_keeps_file_order():
    X, digits = load_reference_stream()
    assert count_digits(digits) == dict.fromkeys(range(10), 5421)
    assert digits[:4].tolist() == [0, 1, 2, 1]
    assert X.max() == 1


def test_sea_concepts_follow_their_thresholds_with_noise():
    stream = load_builtin_stream("sea-concepts")
    rule = stream.X[:, :2].sum(axis=1) <= np.repeat([8, 9, 7, 9.5], 12_500)
    noise = (rule != stream.classes[stream.y]).reshape(4, -1).mean(axis=1)
    assert noise == pytest.approx([0.1] * 4, abs=0.01)
    assert stream.changes == (12_500, 25_000, 37_500)


def test_stagger_follows_its_three_rules():
    stream = load_builtin_stream("stagger")
    rules = ["size == 'small' and colour == 'red'", "colour == 'green' or shape == 'round'"]
    rules.append("size in ['medium', 'large']")
    for rows, rule in zip(np.split(np.arange(len(stream)), stream.changes), rules, strict=True):
        assert_array_equal(stream.classes[stream.y[rows]], stream.X.iloc[rows].eval(rule))


def test_hyperplane_rotates_slowly():
    stream = load_builtin_stream("hyperplane")
    signed_sums = (
        ((stream.X - 0.5) * (2 * stream.y[:, np.newaxis] - 1)).reshape(10, -1, 10).sum(axis=1)
    )
    normals = signed_sums / np.linalg.norm(signed_sums, axis=1, keepdims=True)
    assert normals[0] @ normals[1] > 0.9
    assert abs(normals[0] @ normals[5]) < 0.15


@pytest.mark.parametrize("name", ["mnist-gradual", "sea-concepts", "stagger", "hyperplane"])
def test_replicate_seeds_all_sampling(name):
    first, repeated, other = (np.asarray(load_builtin_stream(name, k).X[:500]) for k in (1, 1, 2))
    assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_rejects_negative_replicate():
    with pytest.raises(InputError, match="integer >= 0"):
        load_builtin_stream("sea-concepts", -1)


def test_images_are_opened_and_encoded_without_slow_imports():
    script = """
import sys
from tuner.features.encoding import Encoding
from tuner.datasets.source import open_stream
X = open_stream("mnist-abrupt").X
assert Encoding.fit(X, "none", warm_up_end=10, search_end=99).transform(X) is X
assert not {"pandas", "pyarrow", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
