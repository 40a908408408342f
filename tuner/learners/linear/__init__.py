"""A linear model whose weights drift, tracked by a Kalman filter."""
