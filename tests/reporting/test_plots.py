import numpy as np
import pytest
from matplotlib.dates import date2num
from sklearn.metrics import average_precision_score, precision_score, recall_score, roc_auc_score

from tuner.core.errors import InputError
from tuner.evaluation.comparison.rolling import RollingScore
from tuner.evaluation.trace import Trace
from tuner.monitoring.drift_detection import Change
from tuner.reporting import plots
from tuner.reporting.plots import Timeline, TrialRecord

Y_TRUE = np.zeros(1000, np.int32)
TRIALS = [
    TrialRecord(0, "COMPLETE", 0.7, 2.0, on_front=True),
    TrialRecord(1, "PRUNED", 0.99, 0.1),
    TrialRecord(2, "COMPLETE", 0.6, 3.0),
    TrialRecord(3, "COMPLETE", 0.9, 50.0, on_front=True),
    TrialRecord(4, "COMPLETE", 0.5, 1.0, on_front=True),
    TrialRecord(5, "FAIL", None, None),
]


def plot_accuracy(y_true, predictions, timeline):
    traces = {name: Trace(predicted) for name, predicted in predictions.items()}
    return plots.plot_rolling_score(RollingScore(y_true), traces, timeline)


def test_plots_tuned_metric_with_detected_drifts():
    rng = np.random.default_rng(0)
    probabilities = rng.random(4000) ** 8
    y_true = (rng.random(4000) < probabilities).astype(np.int32)
    trace = Trace(np.zeros_like(y_true), probabilities=np.c_[1 - probabilities, probabilities])
    timeline = Timeline(4000, detected=[Change(2500, 2400)])
    scoring = RollingScore(y_true, "average-precision", positive=1)
    axes = plots.plot_rolling_score(scoring, {"a": trace}, timeline, {"naive": y_true}).axes[0]
    curve, _, marks = axes.lines
    last = slice(-curve.get_xdata()[0], None)
    expected = average_precision_score(y_true[last], probabilities[last])
    assert curve.get_ydata()[-1] == pytest.approx(expected)
    assert axes.get_ylabel().startswith("Average precision")
    assert list(marks.get_xdata()) == [2500]


def test_accuracy_curve_matches_predictions_and_marks_drifts():
    figure = plot_accuracy(Y_TRUE, {"a": np.repeat([0, 1], 500)}, Timeline(1000, [500, 7000]))
    curve, change = figure.axes[0].lines
    assert curve.get_ydata()[[0, -1]].tolist() == [1, 0]
    assert change.get_xdata() == [500, 500]


def test_cumulative_improvement_counts_extra_correct_rows():
    figure = plots.plot_cumulative_improvement(
        Y_TRUE[:4], np.array([0, 0, 1, 1]), np.array([1, 0, 0, 0]), Timeline(4)
    )
    assert figure.axes[0].lines[0].get_ydata().tolist() == [0, 1, 1, 0, -1]


def test_rolling_window_scales_with_stream_length():
    def get_window(n_rows):
        y_true = np.zeros(n_rows, np.int32)
        return RollingScore(y_true).compute_curve(Trace(y_true))[0][0]

    assert [get_window(n_rows) for n_rows in (200, 1000, 18_000)] == [50, 120, 600]


def test_curves_match_scikit_learn_and_mark_threshold():
    rng = np.random.default_rng(0)
    probabilities = rng.random(20_000) ** 4
    is_positive, is_flagged = rng.random(20_000) < probabilities, probabilities >= 0.3
    _, roc, dot = plots.plot_roc_curve(is_positive, probabilities, is_flagged, "").axes[0].lines
    area = np.trapezoid(roc.get_ydata(), roc.get_xdata())
    assert area == pytest.approx(roc_auc_score(is_positive, probabilities), abs=1e-3)
    false_positives, recall = (
        1 - recall_score(~is_positive, ~is_flagged),
        recall_score(is_positive, is_flagged),
    )
    assert dot.get_xydata()[0] == pytest.approx([false_positives, recall])
    _, curve, dot = (
        plots.plot_precision_recall_curve(is_positive, probabilities, is_flagged, "").axes[0].lines
    )
    area = np.diff(curve.get_xdata()) @ curve.get_ydata()[1:]
    assert area == pytest.approx(average_precision_score(is_positive, probabilities), abs=2e-3)
    assert dot.get_xydata()[0] == pytest.approx([recall, precision_score(is_positive, is_flagged)])


def test_calibration_shows_doubled_probabilities():
    rng = np.random.default_rng(0)
    probabilities = rng.random(50_000) ** 4
    _, dots = (
        plots.plot_calibration_curve(rng.random(50_000) < probabilities / 2, probabilities)
        .axes[0]
        .lines
    )
    assert len(dots.get_xdata()) == 10
    assert dots.get_ydata() == pytest.approx(dots.get_xdata() / 2, abs=0.02)


def test_clips_outlier_trial_to_axis():
    scores = [0.1, *np.linspace(0.97, 0.98, 30)]
    trials = [TrialRecord(n, "COMPLETE", score, 1.0) for n, score in enumerate(scores)]
    axes = plots.plot_search_history(trials, "accuracy").axes[0]
    shown, lower = (dots.get_offsets().tolist() for dots in axes.collections)
    assert (len(shown), lower) == (30, [[0, axes.get_ylim()[0]]])
    assert axes.get_ylim()[0] > 0.9


def test_expert_reuses_free_slot():
    figure = plots.plot_lifespans([(0, 1), (1, 4), (3, 4)], Timeline(5))
    ages = figure.axes[0].images[0].get_array().filled(0)
    assert ages.tolist() == [[1, 2, 0, 1, 2], [0, 1, 2, 3, 4]]


def test_best_so_far_ignores_pruned_trials():
    (best,) = plots.plot_search_history(TRIALS, "accuracy").axes[0].lines
    assert best.get_xydata().tolist() == [[0, 0.7], [2, 0.7], [3, 0.9], [4, 0.9], [5, 0.9]]


def test_best_loss_decreases_and_outlier_is_clipped():
    (best,) = plots.plot_search_history(TRIALS, "log-loss").axes[0].lines
    assert best.get_ydata().tolist() == [0.7, 0.6, 0.6, 0.5, 0.5]
    losses = [9.0, *np.linspace(0.2, 0.21, 30)]
    trials = [TrialRecord(n, "COMPLETE", loss, 1.0) for n, loss in enumerate(losses)]
    low, high = plots.plot_search_history(trials, "log-loss").axes[0].get_ylim()
    assert 0.19 < low < 0.2 < high < 0.3


def test_plots_timestamped_stream_on_date_axis():
    times = np.datetime64("2024-03-01", "ns") + np.arange(1000) ** 2 * np.timedelta64(1, "m")
    timeline = Timeline(1000, [500], times=times)
    axes = plot_accuracy(Y_TRUE, {"a": Y_TRUE}, timeline).axes[0]
    assert axes.lines[1].get_xdata()[0] == date2num(times[500])
    assert ">2025<" in plots.render_svg(plots.plot_lifespans([(0, 999)], timeline))


def test_plots_pareto_front_in_order_of_run_time():
    (front,) = plots.plot_score_by_cost(TRIALS, "accuracy").axes[0].lines
    assert front.get_xydata().tolist() == [[1, 0.5], [2, 0.7], [50, 0.9]]


def test_pools_rare_classes_and_preserves_row_count():
    axes = plots.plot_confusion_matrix(np.eye(300, 301, dtype=int), range(300)).axes[0]
    assert axes.get_yticklabels()[-1].get_text() == "(288 more)"
    assert sum(int(text.get_text()) for text in axes.texts) == 12
    assert axes.images[0].get_array().sum(axis=1).tolist() == [1] * 13


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "draw",
    [
        lambda name: plot_accuracy(Y_TRUE[:1], {name: Y_TRUE[:1]}, Timeline(1)),
        lambda name: plot_accuracy(Y_TRUE, {"a": Y_TRUE}, Timeline(1000, parts={name: 0})),
        lambda name: plots.plot_importances({name: 1.0}),
        lambda name: plots.plot_period_heatmap(
            [name], np.zeros((1, 2)), [0, 5, 9], "", Timeline(9)
        ),
        lambda name: plots.plot_scores_by_model({name: TRIALS}, "kappa"),
        lambda name: plots.plot_confusion_matrix([[1, 0, 0], [0, 0, 0]], [name, "日本" * 200]),
    ],
)
def test_names_are_not_parsed_as_mathtext(draw):
    assert r">_$\bad^$<" in plots.render_svg(draw(r"_$\bad^$"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("draw", "label"),
    [
        (lambda: plots.plot_search_history(TRIALS[-1:], "kappa"), "Kappa"),
        (lambda: plots.plot_score_by_cost([], "kappa"), "Kappa"),
        (lambda: plots.plot_lifespans([], Timeline(10)), "Rows seen"),
        (lambda: plots.plot_lifespans([(1, 1)], Timeline(10**6)), "Rows seen"),
    ],
)
def test_empty_input_gives_empty_axes(draw, label):
    assert label in plots.render_svg(draw())


@pytest.mark.parametrize(
    ("name", "start"), [("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")]
)
def test_suffix_selects_format(tmp_path, name, start):
    plots.save_figure(plots.plot_importances({"C": 1.0}), tmp_path / name)
    (written,) = tmp_path.iterdir()
    assert written.read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("name", "message"), [("a.jpg", "End the name"), ("no/a.png", "not exist")]
)
def test_rejects_invalid_paths(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        plots.validate_plot_path(tmp_path / name)
