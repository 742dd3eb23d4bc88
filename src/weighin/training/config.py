"""Hyperparameters for training a network. docs/study.md reports their benchmark scores."""

from dataclasses import dataclass

DEFAULT_HIDDEN_SIZES = (64, 32)
PEAK_LEARNING_RATE = 0.01
REFIT_ROW_THRESHOLD = 5000  # below this, early stopping is followed by a refit on all rows
GROUP_LASSO_COLUMN_THRESHOLD = 25  # above this, the input weights get a group lasso penalty


@dataclass(frozen=True)
class TrainingConfig:
    hidden_sizes: tuple[int, ...] = DEFAULT_HIDDEN_SIZES
    activation: str = "relu"
    l2_penalty: float | None = None  # selects L-BFGS if set, and AdamW otherwise

    def describe(self, row_count: int, column_count: int) -> str:
        """Describe the procedure for a methods section. `row_count` is the training set size."""
        units = f"{self.activation.replace('relu', 'ReLU')} units; " if self.hidden_sizes else ""
        if self.l2_penalty is not None:
            return f"{units}L-BFGS, with an L2 penalty of {self.l2_penalty:g}"
        has_group_lasso = column_count > GROUP_LASSO_COLUMN_THRESHOLD
        group_lasso = ", a group lasso on the inputs" if has_group_lasso else ""
        refit = ", then a refit on all training rows" if row_count < REFIT_ROW_THRESHOLD else ""
        return (
            f"{units}AdamW with a learning rate of {PEAK_LEARNING_RATE:g} on a cosine schedule, "
            f"with weight decay{group_lasso} and weight averaging; early stopping on a validation "
            f"split{refit}"
        )


DEFAULT_CONFIG = TrainingConfig()
LINEAR_CONFIG = TrainingConfig(hidden_sizes=(), l2_penalty=1.0)
