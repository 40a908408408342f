"""Prequential evaluation on one dict at a time, as River does it."""


def compute_accuracy(model, rows, labels):
    n_correct = 0
    for row, label in zip(rows, labels, strict=True):
        n_correct += model.predict_one(row) == label
        model.learn_one(row, label)
    return n_correct / len(labels)
