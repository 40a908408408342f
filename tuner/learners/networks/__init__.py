"""The SRBM and MLP learners, and their shared kernels."""
