"""The model against each baseline on held-out data, with the paired test of `compare`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tuner.evaluation.comparison.ranking import join_names
from tuner.evaluation.retrained_baseline import RETRAINED_BOOSTING
from tuner.metrics.registry import METRICS
from tuner.metrics.statistics import (
    N_JACKKNIFE_BLOCKS,
    estimate_by_jackknife,
    estimate_from_replicates,
)
from tuner.reporting.caveats import compute_improvement
from tuner.reporting.measures import format_metric_title, format_p_relation, format_score
from tuner.reporting.report.blocks import Block
from tuner.reporting.report.content import Baseline, BaselineKind, ReportContent
from tuner.reporting.tables import Table
from tuner.storage.studies import Study


@dataclass(frozen=True)
class HeldOutScore:
    """A held-out score. `samples` are as in `HeldOut`, and empty if the search kept none."""

    score: float
    samples: Sequence[float] = ()
    replicates: Sequence[int] = field(default_factory=list)

    @classmethod
    def from_block_scores(
        cls, block_scores: Sequence[list[float]], replicates: Sequence[int]
    ) -> HeldOutScore:
        """Take the `block_scores` of each replicate, or of the held-out rows."""
        scores = [blocks[0] for blocks in block_scores]
        return cls(float(np.mean(scores)), scores if scores[1:] else block_scores[0], replicates)

    @property
    def test(self) -> str:
        if self.replicates[1:]:
            return f"a paired t-test over {len(self.replicates)} replicates"
        return f"a jackknife t-test over {N_JACKKNIFE_BLOCKS} blocks of the rows"

    def compare_with(
        self, name: str, kind: BaselineKind, other: HeldOutScore, metric: str
    ) -> Baseline:
        improvement = compute_improvement(metric, self.score, other.score)
        if not (self.samples and other.samples and self.replicates == other.replicates):
            return Baseline(name, kind, other.score, improvement)
        differences = METRICS[metric].sign * np.subtract(self.samples, other.samples)
        is_by_block = not self.replicates[1:]
        estimate = (
            estimate_by_jackknife(differences[0], differences[1:])
            if is_by_block
            else estimate_from_replicates(differences)
        )
        return Baseline(
            name,
            kind,
            other.score,
            improvement,
            estimate.compute_interval(),
            estimate.compute_p_value(),
        )


def get_stored_score(study: Study, of: str = "winner") -> HeldOutScore | None:
    """`of` is "winner", "defaults" or a baseline's name."""
    if not (held_out := study.held_out):
        return None
    score = {"winner": held_out.score, "defaults": held_out.defaults, **held_out.baselines}.get(of)
    samples = held_out.samples.get(of, ())
    return None if score is None else HeldOutScore(score, samples, held_out.replicates)


def collect_baselines(
    study: Study,
    winner_score: HeldOutScore,
    search: dict[str, Study],
    measured: dict[str, HeldOutScore],
) -> list[Baseline]:
    """Return the baselines, best first. Scores in `measured` override the stored ones."""
    metric = study.settings.protocol.metric
    others: dict[str, tuple[BaselineKind, HeldOutScore | None]] = {}
    for name, other in search.items():
        if other is not study:
            others[name] = "model", get_stored_score(other)
        elif study.get_default_trial() is not study.get_best_trial():
            defaults = measured.get("defaults") or get_stored_score(study, "defaults")
            others[f"{name} untuned"] = "defaults", defaults
    baselines = {
        name: get_stored_score(other, name)
        for other in [*search.values(), study]
        for name in (other.held_out.baselines if other.held_out else ())
    }
    for name, score in (baselines | measured).items():
        if name != "defaults":
            others[name] = "boosting" if name == RETRAINED_BOOSTING else "naive", score
    results = [
        winner_score.compare_with(name, kind, other_score, metric)
        for name, (kind, other_score) in others.items()
        if other_score
    ]
    if old := study.previous_winner:
        name = f"old winner ({old.model})"
        results.append(Baseline(name, "old winner", old.held_out, old.gain, p_value=old.p_value))
    return sorted(results, key=lambda baseline: baseline.improvement)


def build_section(content: ReportContent) -> list[Block]:
    if not content.baselines:
        return []
    name = content.subject.name
    rows: list[list[object]] = [[name, format_score(content.held_out), "", ""]]
    rows += [
        [entry.name, format_score(entry.score), _format_improvement(entry), _format_verdict(entry)]
        for entry in content.baselines
    ]
    notes = [f"Lead: by how much {name} is better, with its 95% interval."]
    if any(baseline.p_value is not None for baseline in content.baselines):
        notes[0] += f" Each line is {content.test}, at the 5% level and uncorrected for the others."
    if any(baseline.p_value is None for baseline in content.baselines):
        notes.append(
            "Not tested: the search stored no runs to pair. The command tuner compare makes them."
        )
    unscored = [
        entry.name
        for entry in content.trial_histories
        if entry is not content.subject and entry.result.held_out is None and entry.result.complete
    ]
    crashed = [entry.name for entry in content.trial_histories if entry.result.held_out_error]
    if timed_out := [entry for entry in unscored if entry not in crashed]:
        notes.append(
            f"The search had no time left to score {join_names(timed_out)} on held-out data."
        )
    notes += [f"{join_names(crashed)} crashed on the held-out data."] if crashed else []
    columns = ["", "held out", "lead", "beyond chance"]
    return [Table(format_metric_title(content.metric), columns, rows, notes)]


def _format_improvement(baseline: Baseline) -> str:
    return format_score(baseline.improvement, sign="+") + baseline.margin_text


def _format_verdict(baseline: Baseline) -> str:
    if baseline.p_value is None:
        return "not tested"
    verdict = "yes" if baseline.is_significant else "no"
    return verdict if baseline.interval else f"{verdict} (p {format_p_relation(baseline.p_value)})"
