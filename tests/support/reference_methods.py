"""Reference implementations of the ensemble methods on scikit-learn, for tests and benchmarks."""

import numpy as np


class ConstantClassifier:
    def __init__(self, label):
        self.label = label

    def predict(self, X):
        return np.full(len(X), self.label)


def fit_expert(build_classifier, X, y, **fit_options):
    return (
        ConstantClassifier(y[0])
        if (y == y[0]).all()
        else build_classifier().fit(X, y, **fit_options)
    )


def count_votes(votes, weights, n_classes):
    """Return the tally and the majority; a tie goes to the newest expert with a tied class."""
    rows = np.arange(votes.shape[1])
    tally = np.zeros((len(rows), n_classes))
    for expert_votes, weight in zip(votes, weights, strict=True):
        tally[rows, expert_votes] += weight
    is_tied = tally[rows, votes] == tally.max(axis=1)
    return tally, votes[len(votes) - 1 - is_tied[::-1].argmax(axis=0), rows]


def run_reference_sea(build_classifier, X, y, batch_size, ems):
    predictions, members, candidate = np.full(len(y), -1), [], None
    for start in range(0, len(y), batch_size):
        batch = slice(start, start + batch_size)
        labels = y[batch]
        if candidate is not None:
            votes = np.array([expert.predict(X[batch]) for expert in [*members, candidate]])
            voters = votes[:-1] if members else votes
            tally, majority = count_votes(voters, np.ones(len(voters)), max(2, y.max() + 1))
            predictions[batch] = majority
            if len(members) < ems:
                members.append(candidate)
            else:
                rows = np.arange(len(labels))
                p2, p1 = np.sort(tally, axis=1)[:, -2:].T
                pc, pt = tally[rows, labels], tally[rows, votes]
                quality_if_correct = np.where(
                    majority == labels, ems - abs(p1 - p2), ems - abs(p1 - pc)
                )
                quality = np.where(votes == labels, quality_if_correct, abs(pc - pt) - ems).sum(
                    axis=1
                )
                ranks = list(zip(quality, (votes == labels).sum(axis=1), strict=True))
                if ranks[-1] > min(ranks[:-1]):
                    del members[ranks.index(min(ranks[:-1]))]
                    members.append(candidate)
        candidate = fit_expert(build_classifier, X[batch], labels)
    return predictions


def run_reference_forgetting(build_classifier, X, y, batch_size, window, forgetting, first_row=0):
    predictions = np.full(len(y), -1)
    for start in range(max(batch_size, first_row), len(y), batch_size):
        past = slice(max(0, start - window), start)
        weights = np.linspace(1 - forgetting, 1 + forgetting, start - past.start)
        expert = fit_expert(build_classifier, X[past], y[past], sample_weight=weights)
        predictions[start : start + batch_size] = expert.predict(X[start : start + batch_size])
    return predictions


def run_reference_dwm(
    build_classifier, X, y, batch_size, beta, theta, period, max_experts, window, delay=0
):
    """Row by row, with experts that refit on their latest `window` rows."""
    predictions, recorded_votes = np.full(len(y), -1), []
    weights, fitted = {}, {}  # Keyed by the first row that each expert learned.
    for row in range(len(y)):
        recorded_votes.append(
            {first: fitted[first].predict(X[row : row + 1])[0] for first in weights}
        )
        if weights:
            votes = np.array([*recorded_votes[row].values()])[:, None]
            predictions[row] = count_votes(votes, weights.values(), y.max() + 1)[1][0]
        end = row + 1 - delay
        if end <= 0 or end % batch_size:
            continue
        needs_expert = False
        for past in range(end - batch_size, end):
            if (past + 1) % period == 0:
                needs_expert |= predictions[past] != y[past]
                for first in weights:
                    weights[first] *= (
                        beta if recorded_votes[past].get(first, y[past]) != y[past] else 1
                    )
                max_weight = max(weights.values(), default=0)
                weights = {
                    f: w / max_weight for f, w in weights.items() if w and w / max_weight >= theta
                }
        if needs_expert or not weights:
            if len(weights) == max_experts:
                del weights[min(weights, key=weights.get)]
            weights[end - batch_size] = 1.0
        spans = {first: slice(max(first, end - window), end) for first in weights}
        fitted = {
            first: fit_expert(build_classifier, X[span], y[span]) for first, span in spans.items()
        }
    return predictions
