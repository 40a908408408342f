"""stream-learn's ensembles under prequential evaluation."""

import numpy as np
from sklearn.svm import SVC
from strlearn.ensembles import SEA


def compute_accuracy(model, X, y, batch_size):
    n_correct, classes = 0, np.unique(y)
    for start in range(0, len(y), batch_size):
        rows, labels = X[start : start + batch_size], y[start : start + batch_size]
        if start:
            n_correct += np.count_nonzero(model.predict(rows) == labels)
        model.partial_fit(rows, labels.copy(), classes)  # It may write to the labels.
    return n_correct / len(y)


def run_sea_svm(X, y, batch_size=40, ems=5, C=6, gamma=0.013):
    # Its ensembles vote by probabilities.
    return compute_accuracy(
        SEA(SVC(C=C, gamma=gamma, probability=True), n_estimators=ems), X, y, batch_size
    )
