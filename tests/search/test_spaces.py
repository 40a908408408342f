import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import FloatDistribution, IntDistribution

from tests.support.samples import make_drifting_stream
from tuner.core.errors import InputError
from tuner.estimators.model_spec import ModelSpec
from tuner.estimators.registry import LEARNERS, list_stream_models
from tuner.evaluation.open_problem import open_problem
from tuner.search.sampler import sample_point
from tuner.search.spaces.builder import build_spaces
from tuner.search.spaces.file import SpaceFile


@pytest.fixture(scope="module")
def images():
    return open_problem("mnist-abrupt", [ModelSpec("sea-svm")])


@pytest.fixture
def spaces(images, tmp_path):
    def build(text, *names, fixed=(), problem=images):
        (tmp_path / "space.toml").write_text(text)
        file = SpaceFile.read(tmp_path / "space.toml")
        return build_spaces(
            problem, [ModelSpec.from_name(n, file.estimator) for n in names], file, dict(fixed)
        )

    return build


def test_thesis_models_start_from_thesis_values(spaces):
    svm, srbm = spaces("", "sea-svm", "sea-srbm")
    assert svm.to_point(svm.defaults) == {"batch_size": 40, "ems": 5, "C": 6, "gamma": 0.013}
    assert srbm.defaults["layers"] == "1000x500x500x2000"
    assert srbm.distributions["layers_depth"] == IntDistribution(1, 5)
    assert srbm.distributions["layers_width_5"] == IntDistribution(32, 2000, log=True)


@given(st.sampled_from([*list_stream_models(), *LEARNERS]), st.integers())
def test_builtin_spaces_contain_only_valid_points(images, name, seed):
    (space,) = build_spaces(images, [ModelSpec(name)], SpaceFile(), {})
    params = space.to_params(sample_point(space, random.Random(seed)))
    assert space.model.validate_params(params) == params
    assert space.to_params(space.pad_point(space.to_point(params))) == params
    assert space.pad_point(space.to_point(space.defaults))


def test_space_file_overrides_only_listed_parameters(spaces):
    text = """
    [params]
    batch_size = { low = 50, high = 60 }
    scale = { choices = ["none", "pca"] }
    C = { high = 20, default = 2 }
    ems = 3
    [sea-srbm.params]
    ems = { low = 1, high = 4 }
    layers = { depth = 2, width = { high = 600 } }
    """
    svm, srbm = spaces(text, "sea-svm", "sea-srbm", fixed={"gamma": "0.02"})
    assert svm.fixed.items() >= {"ems": 3, "gamma": 0.02}.items()
    assert svm.distributions.keys() == {"batch_size", "C", "scale"}
    expected = {"batch_size": 50, "ems": 3, "C": 2, "gamma": 0.02, "scale": "none"}
    assert svm.defaults.items() >= expected.items()
    assert svm.distributions["C"] == FloatDistribution(0.3, 20, log=True)
    assert (srbm.defaults["ems"], srbm.defaults["layers"]) == (4, "600x500")


def test_ranges_depend_on_row_and_column_counts(spaces):
    def build_distributions(n_rows, n_features):
        problem = open_problem(make_drifting_stream(n_rows, 2, n_features), [ModelSpec("gf-svm")])
        return spaces("", "gf-svm", problem=problem)[0].distributions

    small, large = build_distributions(300, 4), build_distributions(9000, 200)
    assert (small["window"].high, large["window"].high) == (200, 6000)
    assert (small["batch_size"].high, large["batch_size"].high) == (10, 300)
    assert small["gamma"].high > 30 * large["gamma"].high


def test_external_estimator_parameters_are_searchable(spaces):
    text = """
    estimator = "sklearn.neural_network.MLPClassifier"
    [params]
    hidden_layer_sizes = { choices = [[10], [20, 5]] }
    estimator__batch_size = { low = 2, high = 9 }
    alpha = { low = 0, high = 1 }
    """
    (space,) = spaces(text, "sea-custom")
    assert space.distributions["alpha"] == FloatDistribution(0, 1)
    estimator = space.model.build_learner_settings(
        space.to_params(space.to_point(space.defaults))
    ).estimator
    assert (estimator.hidden_layer_sizes, estimator.batch_size) == ([10], 6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[params]\ngama = 1", "Did you mean 'gamma'"),
        ("[params]\nC = { low = 5, high = 1 }", "low is above its high"),
        ("[params]\nC = { low = 1, hihg = 2 }", "Did you mean 'high'"),
        ("[params]\nC = { low = -1, high = 2 }", "C=-1 is not valid"),
        ("[params]\nC = { low = 1, high = inf }", "high is inf"),
        ("[params]\nC = { low = 1, high = 2, default = 3 }", "default 3 lies outside"),
        ("[params]\nems = { low = 1.5, high = 4 }", "ems=1.5 is not valid"),
        ("[params]\nems = { choices = [] }", "list of choices"),
        ("[params]\nems = true", "not a yes-or-no"),
        ("[params]\nscale = { choices = ['standart'] }", "Did you mean 'standard'"),
        ("[params]\nscale = { low = 0, high = 1 }", "not a number"),
        ("[params]\nlayers = { low = 1, high = 3 }", "depth = "),
        ("[params]\nlayers = { depth = { low = 1, high = 99999999 } }", "at most 16 layers"),
        ("[sea-svm.params]\nepochs = 3", "Unknown sea-svm parameter"),
        ("[sea-svn.params]\nems = 3", "Did you mean 'sea-svm'"),
        ("[sea-svm]\nems = 3", "sea-svm"),
        ("ems = 3", "under \\[params\\]"),
        ("[params", "Cannot parse"),
    ],
)
def test_rejects_malformed_space(spaces, text, message):
    with pytest.raises(InputError, match=message):
        spaces(text, "sea-svm", "sea-srbm")


@pytest.mark.parametrize("path", ["os.system", "sklearn.cluster.KMeans", "no.such.Thing"])
def test_rejects_class_that_is_no_supervised_estimator(path):
    with pytest.raises(InputError, match=path):
        ModelSpec.from_name("sea-custom", path)
