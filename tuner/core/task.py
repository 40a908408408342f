"""The names of the tasks, for the layers below and beside `tuner.pipeline.task.Task`."""

from typing import Literal

CLASSIFICATION, REGRESSION = TASK_NAMES = "classification", "regression"
# "squared-log" is the squared error of log(1 + y).
RegressionLoss = Literal["squared", "absolute", "squared-log"]
