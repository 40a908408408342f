"""What the model is: in a sentence, and parameter by parameter."""

from functools import partial
from itertools import pairwise

from tuner.estimators.configuration import Configuration
from tuner.estimators.external import parse_estimator_spec
from tuner.estimators.model_spec import ModelSpec, get_members
from tuner.learners.settings import Params
from tuner.reporting import plots
from tuner.reporting.report.blocks import Block, ReportFigure
from tuner.reporting.report.content import ReportContent, ReportRun
from tuner.reporting.summaries import format_params, format_value
from tuner.reporting.tables import Table


def describe_model(configuration: Configuration) -> str:
    model, params = configuration.model, configuration.params
    if model.build_blend_settings(params):
        members = get_members(params)
        kinds = [
            *dict.fromkeys(_describe_learner(member).partition(",")[0] for member, _ in members)
        ]
        return (
            f"It combines {len(members)} model{'s' * (len(members) > 1)} ({'; '.join(kinds)}), "
            "and keeps adjusting how far it trusts each as labels arrive."
        )
    method = model.method
    method_text = (
        (method.display_name or f"{method.description}.") if method else "It is trained once."
    )
    return f"{method_text} The kind of model is {_describe_learner(model)}."


def _describe_learner(model: ModelSpec) -> str:
    if model.estimator:
        return f"your own {parse_estimator_spec(model.estimator).last_step.__name__}"
    return model.learner.display_name or model.learner.description


def build_section(content: ReportContent) -> list[Block]:
    model, params = content.configuration.model, content.configuration.params
    defaults, blocks = content.subject.result.default_params, list[Block]()
    if model.build_blend_settings(params):
        members = {
            f"{member.name} #{n}": member_params
            for n, (member, member_params) in enumerate(get_members(params), 1)
        }
        blocks += _build_weights_figure(content.run, list(members)) if content.run else []
        rows = [[name, format_params(member_params)] for name, member_params in members.items()]
        blocks.append(Table("Members", ["model", "parameters"], rows))
    elif content.run:
        blocks += _build_experts_figure(content.run)
    rows = [
        [name, _format_parameter(name, params, defaults), model.parameters[name].help]
        for name in params
        if not (name == "members" and model.build_blend_settings(params))
    ]
    return [*blocks, Table("Parameters", ["parameter", "value", "meaning"], rows)]


def _format_parameter(name: str, params: Params, defaults: Params) -> str:
    is_changed = name in defaults and defaults[name] != params[name]
    untuned = f" (untuned: {format_value(defaults[name])})" if is_changed else ""
    return format_value(params[name]) + untuned


def _build_weights_figure(run: ReportRun, members: list[str]) -> list[Block]:
    if not (run.timeline and (history := run.trace.weights) and members[1:]):
        return []
    label = "Share of the prediction"
    draw = partial(
        plots.plot_period_heatmap, members, history.weights, history.edges, label, run.timeline
    )
    caption = (
        "The blend's weights over time: each member's part in how its scores vary from row to row. "
        "The parts sum to 100%. Red marks a member that is used against itself, to correct others."
    )
    return [ReportFigure.from_responsive_plot(draw, caption)]


def _build_experts_figure(run: ReportRun) -> list[Block]:
    lifespans = sorted(run.trace.lifespans)
    has_overlap = any(earlier[1] > later[0] for earlier, later in pairwise(lifespans))
    if not (run.timeline and has_overlap):
        return []
    caption = "The models that vote. Each bar starts light when one joins, and darkens as it stays."
    draw = partial(plots.plot_lifespans, lifespans, run.timeline)
    return [ReportFigure.from_responsive_plot(draw, caption)]
