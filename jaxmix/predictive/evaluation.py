"""A formula for every draw, group and point, in calls of bounded size."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from jaxmix.data.indexing import select_evenly
from jaxmix.errors import InputError
from jaxmix.execution.devices import DeviceId, count_cores, get_device, map_calls, map_in_threads
from jaxmix.execution.programs import call_program
from jaxmix.families import Family
from jaxmix.predictive.condensing import condense
from jaxmix.predictive.formulas import FORMULAS, WALK, apply_by_draw, apply_formula

ATOMS_A_CALL, RESULTS_A_CALL = 2**17, 2**20
ATOMS_IN_A_WALK = 2**13
"""A walk has thousands of short steps, which are up to ten times slower on larger arrays."""
MOST_RESULTS = 250_000_000
EXACT_WORK = 250_000_000
"""Evaluations of a component, about a second's worth. Beyond that, the rows are condensed."""
SIZES, FINE, MOST_LOST = (16, 64, 256, 1024, 2048, 8192), 2048, 0.05
FEW_DRAWS, FEW_DRAWS_BLOCK = 16, 1024
"""So few draws take up to this many groups in a call."""
PROBES, SPREAD, MOST_ERROR = 8, 64, 0.05


@dataclass(frozen=True)
class Mixtures:
    """A mixture for each draw and each row of covariates."""

    family: Family
    coefficients: tuple[np.ndarray, ...]
    """Of the logits, the locations and the log scales; each (draws, components, terms)."""
    designs: tuple[np.ndarray, ...]
    """Each (rows, terms), or (1, 1) for a constant."""
    share: np.ndarray | None
    """Each row's part in one pooled group. None makes each row a group."""
    support: tuple[float, float] | None = None
    """Where the mixtures are truncated, if they are."""
    component: int | None = None
    """One component to take by itself."""
    cells: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    """For `WithinBins`: edges that cover the line, and each draw's shares and stretch."""
    device: DeviceId | None = None

    @property
    def draws(self) -> int:
        return len(self.coefficients[0])

    @property
    def k(self) -> int:
        return self.coefficients[0].shape[1]

    @property
    def rows(self) -> int:
        return max(map(len, self.designs))

    @property
    def varies(self) -> bool:
        """Whether rows differ in more than their weights. If not, they pool into k components."""
        return len(self.designs[1]) > 1 or len(self.designs[2]) > 1

    def thinned(self, most: int) -> Self:
        """At most this many draws, evenly spaced."""
        return self.over_draws(select_evenly(min(most, self.draws), self.draws))

    def over_draws(self, some: np.ndarray) -> Self:
        cells = self.cells and (self.cells[0], self.cells[1][some], self.cells[2][some])
        return replace(self, coefficients=tuple(c[some] for c in self.coefficients), cells=cells)

    def over_rows(self, rows: Any, share: np.ndarray | None = None) -> Self:
        designs = tuple(d[rows] if len(d) > 1 else d for d in self.designs)
        return replace(self, designs=designs, share=share)

    def for_each(self, rows: int, designs: Iterable[np.ndarray]) -> Self:
        """A group for each of so many rows, even where no design has a covariate."""
        gate, *others = designs
        gate = np.broadcast_to(gate, (rows, gate.shape[1]))
        return replace(self, designs=(gate, *others), share=None)

    def condensed(self, most: int, lost: float = np.inf) -> Self:
        """Pooled over at most this many rows, if they lose no more variance than `lost`."""
        if self.share is None or self.rows <= most:
            return self
        logit, loc, log_scale = (
            d @ c[0].T for c, d in zip(self.coefficients, self.designs, strict=True)
        )
        # A step of 1 in any of these changes a row's distribution about as much.
        parts = 3 * np.sqrt(softmax(logit, axis=1)), loc / np.exp(log_scale.mean(0)), 2 * log_scale
        features = np.hstack([part for part in parts if len(part) > 1])
        found = condense(self.designs, self.share, features, most)
        return self if found.lost > lost else replace(self, designs=found[0], share=found[1])

    def evaluate(self, name: str, points: np.ndarray | None = None, axis: int = 1) -> np.ndarray:
        """(draws, groups, n, axis), for points (n, parts of a point, groups or 1).

        A pool of very many rows may be condensed. A few draws are then computed on all the rows
        too, which corrects the offset and measures the error that is left.
        """
        points = np.zeros((1, 1, 1)) if points is None else points
        work = len(points) * FORMULAS[name][1] if self.varies else 1
        sizes = [size for size in SIZES if 2 * size <= self.rows]
        if self.share is None or not sizes or work * self.draws * self.k * self.rows <= EXACT_WORK:
            return self._exactly(name, points, axis)
        probes = self.thinned(PROBES)
        if work >= WALK and self.rows > 4 * FINE:
            # A posterior's sd is about 1 / sqrt(rows), in the units of the lost variance.
            probes = probes.condensed(FINE, lost=0.01 / np.sqrt(self.rows))
        exact: Any = None
        tries = (self.condensed(size, MOST_LOST) for size in sizes)
        for few in (few for few in tries if few is not self):
            # Side by side, two programs compile in the time of one.
            asked = [few.thinned(SPREAD), *[probes] * (exact is None)]
            some, *rest = map_in_threads(lambda own: own._exactly(name, points, axis), asked)
            exact = rest[0] if rest else exact
            offset = _offset(exact, few.thinned(PROBES)._exactly(name, points, axis), some)
            if offset is not None and not (name == "mode_count" and offset.any()):
                return few._exactly(name, points, axis) + offset
        return self._exactly(name, points, axis)

    def _exactly(self, name: str, points: np.ndarray, axis: int) -> np.ndarray:
        """Sizes are padded to a few values, so that fits share their compiled programs."""
        groups = 1 if self.share is not None else max(self.rows, points.shape[2])
        if (size := self.draws * groups * len(points) * axis) > MOST_RESULTS:
            raise InputError(
                f"the result would hold {size:,} numbers, and the limit is {MOST_RESULTS:,}; "
                "ask for fewer values or fewer rows at a time"
            )
        if self.share is not None and self.rows > 1 and not self.varies and name != "weights":
            return self._with_pooled_weights()._exactly(name, points, axis)
        device = get_device(self.device)
        rows = _padded(self.rows) if self.share is not None else min(_padded(groups), 256)
        program, step, block = self._shape_of_a_call(name, rows, groups, device.platform)
        most = max(1, _power_below(RESULTS_A_CALL // (step * block * axis)))
        width = min(_padded(len(points)), most, 256)

        def pieces(values: np.ndarray, total: int, size: int, axis: int = 0) -> list[np.ndarray]:
            """Of equal size, with the last entry repeated. An axis of length 1 broadcasts."""
            starts = range(0, total, size)
            if values.shape[axis] == 1 < total:
                return [values] * len(starts)
            return [values.take(np.arange(i, i + size), axis, mode="clip") for i in starts]

        share, room = None, block
        if self.share is not None:
            share, room = np.pad(self.share, (0, rows - self.rows)), rows
        each = [pieces(d, groups, room) if len(d) > 1 else None for d in self.designs]
        draws = [pieces(c.transpose(1, 2, 0), self.draws, step, 2) for c in self.coefficients]
        ends = (
            None if self.support is None else self.family.link_edge(np.array(self.support, float))
        )
        chosen = None if self.component is None else np.arange(self.k) == self.component

        cells: list[Any] = [None] * len(draws[0])
        if self.cells:
            spare = -self.cells[1].shape[1] % 8
            edges = self.family.link_edge(np.pad(self.cells[0], (0, spare), "edge"))
            shares = np.pad(self.cells[1].T, ((0, spare), (0, 0)))
            stretches = pieces(self.cells[2], self.draws, step)
            both = zip(pieces(shares, self.draws, step, 1), stretches, strict=True)
            cells = [(edges, *some) for some in both]

        found, calls = np.empty((len(points), axis, groups, self.draws)), list[tuple]()
        for n in range(0, len(points), width):
            some = points.take(np.arange(n, n + width), 0, mode="clip")
            blocks, count = pieces(some, groups, block, 2), min(width, len(points) - n)
            for g, d in product(range(len(blocks)), range(len(draws[0]))):
                designs = [
                    own[g] if own else one for own, one in zip(each, self.designs, strict=True)
                ]
                place = found[n : n + width, :, g * block :, d * step :][:, :, :block, :step]
                arguments = [part[d] for part in draws], designs, share, ends, chosen, cells[d]
                calls.append((place, (*arguments, blocks[g], count, len(calls))))

        def run_call(call: tuple) -> None:
            _fill(call[0], call_program(program, (name, self.family), call[1], device))

        map_calls(run_call, calls, count_cores() if device.platform == "cpu" else 1)
        return found.transpose(3, 2, 0, 1)

    def _with_pooled_weights(self) -> Self:
        """The same mixtures as one row, for rows that differ only in their weights."""
        weight = replace(self, component=None)._exactly("weights", np.zeros((1, 1, 1)), self.k)
        with np.errstate(divide="ignore"):
            coefficients = np.log(weight[:, 0, 0, :, None]), *self.coefficients[1:]
        designs = np.ones((1, 1)), *self.designs[1:]
        return replace(self, coefficients=coefficients, designs=designs, share=np.ones(1))

    def _shape_of_a_call(
        self, name: str, rows: int, groups: int, platform: str
    ) -> tuple[Callable, int, int]:
        """Its program, and its numbers of draws and of groups."""
        pooled = self.share is not None
        if not pooled and self.draws == 1:
            block = min(_padded(groups), 16_384)
            return apply_formula, 1, block
        if not pooled and self.draws <= FEW_DRAWS:
            return apply_formula, FEW_DRAWS, min(_padded(groups), FEW_DRAWS_BLOCK)
        long_walk = FORMULAS[name][1] >= WALK and (self.varies or not pooled)
        atoms = ATOMS_IN_A_WALK if long_walk else ATOMS_A_CALL
        step = min(_power_below(atoms // (self.k * rows)), 512)
        # A batch too short to fill a register is slower than one draw, whose rows then fill it.
        step = step if step >= 16 else 1
        by_draw = step == 1 or (self.varies and platform == "cpu")
        if by_draw and pooled and rows >= 64 and self.draws > 1:
            return apply_by_draw, PROBES, 1
        return apply_formula, step, 1 if pooled else rows


def _offset(exact: np.ndarray, rough: np.ndarray, draws: np.ndarray) -> np.ndarray | None:
    """What mends `rough`, if that leaves an error that is small against the spread of `draws`."""
    if (np.isfinite(exact) != np.isfinite(rough)).any():
        return None
    with np.errstate(invalid="ignore"):
        error, draws = np.ma.masked_invalid(exact - rough), np.ma.masked_invalid(draws)
    small = error.std(axis=0) <= MOST_ERROR * draws.std(axis=0) + 1e-12 * abs(draws).mean(axis=0)
    return error.mean(axis=0).filled(0) if small.filled(True).all() else None


def _fill(place: np.ndarray, result: np.ndarray) -> None:
    result = result.reshape(len(result), -1, *result.shape[-2:])
    place[:] = result[tuple(slice(n) for n in place.shape)]


def _padded(n: int) -> int:
    """1, 16, 64, 256, 512, 1024, and then two sizes for each doubling."""
    power = 1 << (n - 1).bit_length()
    sizes = 1, 16, 64, 256, 512, 1024, 3 * power // 4, power
    return next(size for size in sizes if n <= size)


def _power_below(n: int) -> int:
    return (1 << n.bit_length()) // 2
