"""A one-vs-one soft-margin SVM with an RBF kernel."""
