"""k-nearest neighbors over a sliding window, with online metric learning."""
