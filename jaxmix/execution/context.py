"""What the steps of one attempt at a chunk of data sets share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jaxmix.execution.workspace import Workspace
from jaxmix.inference.config import ENGINE_CONFIG, EngineConfig
from jaxmix.model.batch import ProblemBatch
from jaxmix.prng import fold_seed, hash_labels

ProgressCallback = Callable[[str, float | None], None]
"""Called with the step that a fit is in, and the fraction of it that is done, if that is known."""


def ignore_progress(step: str, fraction: float | None) -> None:
    pass


@dataclass
class AttemptContext:
    """The workspace's fields start as the parts of `problem`, with the target in `precision`."""

    workspace: Workspace
    problem: ProblemBatch
    seed: np.ndarray
    """Each data set's own."""
    attempt_index: int = 0
    precision: str = "float64"
    report_progress: ProgressCallback = ignore_progress
    config: EngineConfig = field(default_factory=lambda: ENGINE_CONFIG)

    def __post_init__(self) -> None:
        for name in ("anchors", "links", "reporter", "cdf_grid", "unmerged_cells"):
            self.workspace.set_field(name, getattr(self.problem, name))
        self.workspace.set_field("transform", self.problem.target.transform)
        self.workspace.set_field("target", self.problem.target.to_precision(self.precision))

    @property
    def all_indices(self) -> np.ndarray:
        return np.arange(len(self.seed))

    @cached_property
    def dimension(self) -> int:
        return self.problem.target.transform.dimension

    @cached_property
    def cost(self) -> int:
        return self.problem.target.cost

    def derive_seeds(self, *label: Hashable) -> np.ndarray:
        """Seeds for one use in this attempt. The label must not depend on the other data sets."""
        return fold_seed(self.seed, hash_labels([(self.attempt_index, *label)]))
