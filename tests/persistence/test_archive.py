import json
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import date, timedelta
from enum import Enum
from pathlib import Path
from zipfile import ZIP_BZIP2, ZIP_LZMA, ZIP_ZSTANDARD, ZipFile

import numpy as np
import pandas as pd
import pytest
import river
from numpy.testing import assert_array_equal
from river.naive_bayes import GaussianNB
from sklearn.linear_model import LogisticRegression

import tuner
from tests.support.samples import (
    get_small_params,
    make_drifting_stream,
    make_sales_table,
    run_model,
)
from tuner.estimators.background import SAMPLE_ROW_COUNT
from tuner.estimators.configuration import Configuration, Origin
from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.protocol import EvaluationProtocol
from tuner.estimators.registry import LEARNERS, list_stream_models
from tuner.io.atomic import lock_file
from tuner.persistence.loading import build_estimator
from tuner.persistence.state import StateReader, StateWriter

X, y = make_drifting_stream(205, 3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tuner"


def make_model(name, delay=0):
    if name == "blend":
        members = ["online-forest", "online-knn", "dwm-nb"]
        params = {"members": [{"model": member, **get_small_params(member)} for member in members]}
    else:
        params = get_small_params(name) | ({} if name in LEARNERS else {"label_lags": 1})
    origin = Origin(protocol=EvaluationProtocol(label_delay=delay))
    return build_estimator(Configuration(ModelSpec.from_name(name), params, origin=origin))


def save_and_load(model, path, **options):
    model.save(path)
    return tuner.load(path, **options)


def copy_through_shared_memory(model):
    """As Ray's object store does, this hands back every array read-only."""
    buffers = []
    data = pickle.dumps(model, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[bytes(buffer.raw()) for buffer in buffers])


def rewrite_document(path, edit):
    with ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["model.json"] = edit(members["model.json"].decode())
    with ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("name", [*list_stream_models(), "blend"])
def test_stream_model_resumes_mid_batch_with_pending_labels(name, path):
    original = make_model(name, delay=14).partial_fit(X[:95], y[:95])
    original.predict(X)
    copies = save_and_load(original, path, allow_pickle=False), copy_through_shared_memory(original)
    for rows in (slice(95, 99), slice(99, 150)):
        expected = original.predict_proba(X), original.partial_fit(X[rows], y[rows]).predict(X)
        for model in copies:
            assert_array_equal(model.predict_proba(X), expected[0])
            assert_array_equal(model.partial_fit(X[rows], y[rows]).predict(X), expected[1])
    for model in copies:
        assert_array_equal(model.predict_proba(X), original.predict_proba(X))


@pytest.mark.parametrize("name", LEARNERS)
def test_stationary_model_predicts_identically_after_loading(name, path):
    original = make_model(name).fit(X, y)
    for model in (
        save_and_load(original, path, allow_pickle=False),
        copy_through_shared_memory(original),
    ):
        assert type(model) is type(original)
        assert model.get_params() == original.get_params()
        assert_array_equal(model.predict_proba(X), original.predict_proba(X))


def test_preserves_encoding(path):
    original, later = (
        run_model(make_sales_table(300), "gf-nb", target="churned").estimator(),
        make_sales_table(100, seed=1),
    )
    models = original, save_and_load(original, path, allow_pickle=False)
    assert models[1].encoding == original.encoding
    assert_array_equal(*(m.partial_fit(later, later.churned).predict_proba(later) for m in models))


@pytest.mark.parametrize("suffix", ["", ".pkl", ".toml", ".json", ".csv"])
def test_saves_untrained_model_with_any_suffix(suffix, tmp_path):
    model = tuner.DWM(tuner.SVM(C=2.5), label_delay=timedelta(days=3))
    loaded = save_and_load(model, tmp_path / f"model{suffix}")
    assert (loaded.learner.C, loaded.label_delay) == (2.5, timedelta(days=3))


@pytest.mark.parametrize(("window", "batch_size"), [(95, 60), (90, 30), (300, 7), (20, 1)])
def test_rebuilds_svm_kernel_matrix_exactly(window, batch_size):
    rows = np.where(X > 0.3, X * 9, 0)  # With zeros, and some rows far from the origin.
    model = tuner.GradualForgetting(tuner.SVM(gamma=0.4), batch_size=batch_size, window=window)
    models = model.fit(rows, y), pickle.loads(pickle.dumps(model))
    for model in models:
        model.partial_fit(rows[:batch_size], y[:batch_size])
    assert_array_equal(*(m.model_.members[0].stage._learner._ring[2] for m in models))


def test_state_is_saved_and_caches_are_not(path):
    rows, labels = make_drifting_stream(2000, n_features=8)
    model = tuner.GradualForgetting(batch_size=1000, window=10_000).fit(rows, labels)
    model.save(path)
    background_size = SAMPLE_ROW_COUNT * (4 * rows.shape[1] + 8)
    assert path.stat().st_size < len(pickle.dumps(model)) < 200 * len(rows) + background_size


def test_preserves_value_types_and_identity():
    shared, random = [1.0, float("inf"), -0.0], np.random.default_rng(3)
    values = {
        (1, "a"): [shared, shared, {2}, range(3), b"\0", date(2020, 1, 2), 2**70, True],
        None: (np.float32(0.1), np.str_("x"), np.datetime64("2020-01-02", "ns")),
    }
    writer = StateWriter()
    written = json.loads(json.dumps(writer.write_model([values, random]), allow_nan=False))
    restored, restored_random = StateReader(writer.arrays.__getitem__, []).read(written)
    assert repr(restored) == repr(values)
    assert restored[1, "a"][0] is restored[1, "a"][1]
    assert restored_random.random() == random.random()


def test_feature_names_are_kept(path):
    table = pd.DataFrame(X, columns=list("abcd"))
    assert save_and_load(
        make_model("sea-nb").fit(table, y), path
    ).feature_names_in_.tolist() == list("abcd")


@pytest.mark.parametrize(
    "model", [tuner.SEA(LogisticRegression()), tuner.River(GaussianNB())], ids=["sklearn", "river"]
)
def test_pickles_only_external_estimator(model, path):
    models = model.fit(X[:95], y[:95]), save_and_load(model, path, allow_pickle=True)
    assert_array_equal(*(m.partial_fit(X[95:], y[95:]).predict_proba(X) for m in models))
    with ZipFile(path) as archive:
        assert b"tuner" not in archive.read("estimators.pkl")
    with pytest.raises(tuner.InputError, match="allow_pickle=True"):
        tuner.load(path)


def test_failed_save_names_value_and_keeps_old_file(path):
    path.write_text("old")
    with pytest.raises(tuner.InputError, match="holds a Color"):
        tuner.SVM(positive=Enum("Color", "red").red).save(path)
    with pytest.raises(tuner.InputError, match="cannot be pickled"):
        tuner.SEA(LogisticRegression(class_weight=lambda: 0)).save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_corrupted_file_is_rejected_or_loads_identically(path):
    model = make_model("sea-nb").fit(X[:30], y[:30])
    model.save(path)
    data, expected = path.read_bytes(), model.predict_proba(X)
    for length in (0, 2, 4, 100, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(tuner.InputError, match="damaged or truncated"):
            tuner.load(path)
    n_rejected = 0
    for index in range(0, len(data), 29):
        path.write_bytes(data[:index] + bytes([data[index] ^ 0x55]) + data[index + 1 :])
        try:
            assert_array_equal(tuner.load(path).predict_proba(X), expected)
        except tuner.InputError:
            n_rejected += 1
    assert n_rejected > len(data) // 29 // 2


@pytest.mark.parametrize(
    ("old", "replacement", "message"),
    [
        ('"format_version": 3', '"format_version": 4', "upgrade drift-tuner"),
        ('"class": "clock"', '"class": "this.Zen"', r"part 'this\.Zen'"),
        ('"array": 0', '"array": 999', "damaged"),
    ],
)
def test_rejects_unknown_class_or_version_without_importing(old, replacement, message, path):
    make_model("sea-nb").fit(X, y).save(path)
    rewrite_document(path, lambda text: text.replace(old, replacement))
    with pytest.raises(tuner.InputError, match=message):
        tuner.load(path)
    assert "this" not in sys.modules


def test_rejects_unrelated_zip(tmp_path):
    np.savez(tmp_path / "rows.npz", X=X)
    with pytest.raises(tuner.InputError, match="not a saved model"):
        tuner.load(tmp_path / "rows.npz")


@pytest.mark.parametrize("method", [ZIP_BZIP2, ZIP_LZMA, ZIP_ZSTANDARD])
def test_rejects_compression_whose_output_is_unbounded(method, path):
    with ZipFile(path, "w", method) as archive:
        archive.writestr("model.json", "{}")
    with pytest.raises(tuner.InputError, match="compression method"):
        tuner.load(path)


def test_rejects_archive_larger_than_memory_before_decompressing(path):
    with ZipFile(path, "w") as archive:
        archive.writestr("model.json", "{}")
        archive.getinfo("model.json").file_size = 2**50
    with pytest.raises(tuner.InputError, match="once decompressed"):
        tuner.load(path)


@pytest.mark.parametrize(
    ("old", "replacement", "message"),
    [
        ('"capacity": 100000', '"capacity": 0', r"field monitor_\._y\.capacity must be >= 1"),
        ('"capacity": 100000', '"size": 100000', "field size is not a field of 'ring-buffer'"),
        ('"replicates": 1, ', "", "field replicates is missing"),
        ('"metric": "accuracy"', '"metric": 1', r"origin\.protocol\.metric must have type str"),
        ('"window": 40', '"window": -1', "field window of 'method.gf.settings' is invalid"),
        ('"label_lags": 1', '"label_lags": 1, "predict": 1', "field predict is not a field"),
    ],
)
def test_error_names_the_invalid_field(old, replacement, message, path):
    make_model("gf-nb").fit(X, y).save(path)
    rewrite_document(path, lambda text: text.replace(old, replacement))
    with pytest.raises(tuner.InputError, match=message):
        tuner.load(path)


def test_rejects_generator_position_outside_its_key(path):
    make_model("gf-tree").fit(X, y).save(path)
    rewrite_document(path, lambda text: re.sub(r'\["pos", \d+', '["pos", 1000000000', text))
    with pytest.raises(tuner.InputError, match="field pos"):
        tuner.load(path)


def test_keeps_attributes_that_the_user_set(path):
    model = make_model("gf-nb")
    model.trained_by = "Ada"
    assert save_and_load(model, path).trained_by == "Ada"


def test_unpickling_error_names_both_library_versions(path, monkeypatch):
    tuner.River(GaussianNB()).save(path)
    saved_version = river.__version__
    monkeypatch.setattr(river, "__version__", "99.0")
    monkeypatch.delattr(sys.modules[GaussianNB.__module__], "GaussianNB")
    with pytest.raises(tuner.InputError, match=f"river {saved_version}, and 99.0 is loaded"):
        tuner.load(path, allow_pickle=True)


@pytest.mark.parametrize("name", ["best.toml", "model.tuner"])
def test_configuration_imports_nothing_by_default(name, tmp_path, monkeypatch):
    (tmp_path / "sentinel_module.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / name).write_text('model = "sea-custom"\nestimator = "sentinel_module.Model"')
    with pytest.raises(tuner.InputError, match="allow_pickle=True"):
        tuner.load(tmp_path / name)


def test_save_waits_for_the_lock_of_learn(path):
    with ThreadPoolExecutor() as pool, lock_file(path):
        saving = pool.submit(make_model("gf-nb").save, path)
        assert wait([saving], timeout=0.3).not_done
        assert not path.exists()
    saving.result()
    assert path.exists()


def test_migrates_estimator_inside_external_estimator():
    """Format 2 saved the file, from `SEA(BaggingClassifier(tuner.NaiveBayes()))`."""
    model = tuner.load(Path(__file__).with_name("nested_format_2.tuner"), allow_pickle=True)
    assert type(model.learner.estimator) is tuner.NaiveBayes
    assert vars(model.learner.estimator) == vars(tuner.NaiveBayes())
