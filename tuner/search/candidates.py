"""Candidate members of a blend, with their cached class scores."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, zip_longest
from typing import Any

from tuner.estimators.configuration import Configuration
from tuner.estimators.model_spec import as_member, can_be_member
from tuner.evaluation.base import EvaluationOptions
from tuner.evaluation.members import Candidate
from tuner.execution.executor import Executor
from tuner.execution.jobs import Job, JobRequest
from tuner.search.study_search import StudySearch, sort_by_score
from tuner.storage.trials import Trial

N_BEST_PASSES = 2
MAX_CACHE_BYTES = 1e9


class CandidatePool:
    """Holds each study's best passes and, for diversity, its defaults and portfolio."""

    def __init__(self, searches: list[StudySearch], blend: Configuration) -> None:
        self._blend = blend
        self._searches = [search for search in searches if can_be_member(search.space.model)]
        # Keyed by (search, trial number).
        self._scores: dict[tuple[StudySearch, int], Any] = {}
        for search in self._searches:
            configuration = search.build_configuration(
                search.valid_params | {"scale": blend.params["scale"]}
            )
            if (configuration.seed, configuration.encoding) == (blend.seed, blend.encoding):
                search.on_class_scores = self._cache_scores

    def collect_candidates(
        self, executor: Executor, seconds: float, should_stop: Callable[[], bool]
    ) -> list[Candidate]:
        """Return the candidates, rerunning uncached ones for up to `seconds` core-seconds."""
        requests = {}
        for search, trials in self._iter_passes():
            if (search, trials[0].number) not in self._scores and trials[0].seconds <= seconds:
                seconds -= trials[0].seconds
                requests[self._build_request(executor, search, trials)] = search, trials
        for request, report in executor.run_all(requests, should_stop):
            if report.class_scores is not None:
                self._cache_scores(*requests[request], report.class_scores)
        return [
            Candidate(
                as_member(search.space.model, search.study.get_trial_params(trial)),
                trial.seconds,
                (search, trials[0].number),
                self._scores[search, trial.number],
            )
            for search, trials in self._iter_passes()
            for trial in trials
            if (search, trial.number) in self._scores
        ]

    def _cache_scores(self, search: StudySearch, trials: list[Trial], scores: Any) -> None:
        """Copy `scores` out of Ray's object store, and evict those of former candidates."""
        cached = self._scores | {(search, t.number): s for t, s in zip(trials, scores, strict=True)}
        keys = [(owner, trial.number) for owner, group in self._iter_passes() for trial in group]
        capacity = max(1, int(MAX_CACHE_BYTES // scores[0].nbytes))
        kept = [key for key in keys if key in cached][:capacity]
        self._scores = {
            key: cached[key] if key in self._scores else cached[key].copy() for key in kept
        }

    def _iter_passes(self) -> Iterator[tuple[StudySearch, list[Trial]]]:
        """Yield the candidate passes in priority order, round-robin over the studies."""
        per_study = (self._select_passes(search) for search in sort_by_score(self._searches))
        return filter(None, chain.from_iterable(zip_longest(*per_study)))

    def _select_passes(self, search: StudySearch) -> list[tuple[StudySearch, list[Trial]]]:
        passes: dict[int, list[Trial]] = defaultdict(list)
        fixed_scale = search.space.fixed.get("scale")
        for trial in search.study.get_complete_trials():
            if trial.point.get("scale", fixed_scale) == self._blend.params["scale"]:
                passes[trial.pass_number].append(trial)
        best, first = (
            list(passes)[:N_BEST_PASSES],
            sorted(passes)[: 1 + len(search.space.portfolio)],
        )
        return [(search, passes[number]) for number in dict.fromkeys(best + first)]

    def _build_request(
        self, executor: Executor, search: StudySearch, trials: list[Trial]
    ) -> JobRequest:
        blend, problem = self._blend, executor.problem
        params = search.study.get_trial_params(trials[0])
        variants = [dict(trial.point.items() - trials[0].point.items()) for trial in trials[1:]]
        configuration = Configuration(search.space.model, params, blend.seed, blend.encoding)
        memory = search.cost_model.estimate_resources(params, None, variants).memory
        options = EvaluationOptions(variants, keep_scores=True)
        job = Job(configuration, problem.searched, memory=memory, options=options)
        return JobRequest(job, problem.protocol.replicate_indices[:1])
