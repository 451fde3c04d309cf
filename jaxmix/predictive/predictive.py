"""Quantities in the data's own units, as NumPy arrays."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from jaxmix.data.rows import Rows
from jaxmix.families import Family, get_family
from jaxmix.predictive.evaluation import Mixtures


class Predictive(Mixtures):
    """Every method returns (draws, groups, ...)."""

    @classmethod
    def of(
        cls,
        family: Family,
        parameters: Mapping[str, np.ndarray],
        designs: tuple[np.ndarray, ...],
        share: np.ndarray | None,
        support: tuple[float, float] | None = None,
    ) -> "Predictive":
        """From parameters as they are reported, over (chains, draws, components) and any terms."""

        def coefficients(name: str) -> np.ndarray:
            if f"{name}_coef" in parameters:
                return np.nan_to_num(parameters[f"{name}_coef"])
            if name == "scale" and name not in parameters:
                return np.zeros((*coefficients("loc").shape[:3], 1))
            with np.errstate(divide="ignore"):
                value = parameters[name] if name == "loc" else np.log(parameters[name])
            # A component with no scale has NaN for it.
            return (np.nan_to_num(value) if name == "scale" else value)[..., None]

        found = map(coefficients, ("weight", "loc", "scale"))
        flat = tuple(part.reshape(-1, *part.shape[2:]) for part in found)
        return cls(family, flat, designs, share, support)

    def weights(self) -> np.ndarray:
        """Before any truncation."""
        constant = np.zeros((self.draws, self.k, 1)), np.ones((1, 1))
        gate = replace(
            self,
            coefficients=(self.coefficients[0], constant[0], constant[0]),
            designs=(self.designs[0], constant[1], constant[1]),
            support=None,
            cells=None,
            family=get_family("normal"),
        )
        return gate.evaluate("weights", axis=self.k)[:, :, 0]

    def density(self, y: np.ndarray) -> np.ndarray:
        points, factor = self._inside(y)
        possible = y == np.floor(y) if self.family.discrete else True
        return self.evaluate("density", points)[..., 0] * factor * possible

    def parts(self, y: np.ndarray) -> np.ndarray:
        """Each component's part of the density, along a last axis; smooth even if discrete."""
        points, factor = self._inside(y)
        return self.evaluate("parts", points, self.k) * factor[:, None]

    def membership(self, y: np.ndarray) -> np.ndarray:
        """NaN for a value that the mixture cannot give."""
        points, factor = self._inside(y)
        return np.where(factor[:, None] > 0, self.evaluate("membership", points, self.k), np.nan)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._evaluate_tail("cdf", y)

    def sf(self, y: np.ndarray) -> np.ndarray:
        return self._evaluate_tail("sf", y)

    def _evaluate_tail(self, name: str, y: np.ndarray) -> np.ndarray:
        linked = self.family.link_edge(np.clip(self.family.just_above(y), *self._ends))
        return self.evaluate(name, linked[:, None, None])[..., 0].clip(0, 1)

    def is_in_support(self, y: np.ndarray) -> np.ndarray:
        return (self._inside(y)[1] > 0) & ((y == np.floor(y)) | (not self.family.discrete))

    def log_mass(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        edges = self.family.link_edge(np.column_stack([lower, upper]))
        return self.evaluate("log_mass", edges[..., None])[..., 0]

    def log_mass_parts(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Each component's part, along a last axis."""
        edges = self.family.link_edge(np.column_stack([lower, upper]))
        return self.evaluate("log_mass_parts", edges[..., None], self.k)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        linked = self.evaluate("quantile", np.where(q % 1 == 0, 0.5, q)[:, None, None])[..., 0]
        linked = np.where(q == 0, -np.inf, np.where(q == 1, np.inf, linked))
        return self._values(linked)

    def mean(self) -> np.ndarray:
        return self.evaluate("moments", axis=2)[:, :, 0, 0]

    def sd(self) -> np.ndarray:
        return self.evaluate("moments", axis=2)[:, :, 0, 1]

    def gini(self) -> np.ndarray:
        return self.evaluate("gini")[:, :, 0, 0]

    def mode_count(self) -> np.ndarray:
        return self.evaluate("mode_count")[:, :, 0, 0].round().astype(int)

    def boundaries(self) -> np.ndarray:
        first = np.arange(self.k - 1.0)[:, None, None]
        return self.family.unlink(self.evaluate("boundary", first)[..., 0])

    def own_log_likelihood(self, rows: Rows, some: np.ndarray) -> np.ndarray:
        """(draws, rows): of some of the rows, where each of all the rows is a group."""
        return self._own(rows, some, ("log_density", "log_mass"), 1)[..., 0]

    def own_membership(self, rows: Rows, some: np.ndarray) -> np.ndarray:
        return self._own(rows, some, ("membership", "log_mass_parts"), self.k)

    def _own(self, rows: Rows, some: np.ndarray, names: tuple[str, str], axis: int) -> np.ndarray:
        """By one formula for exact values, and by another for intervals."""

        def of_values(own: np.ndarray) -> np.ndarray:
            linked = self.family.link(rows.y[own])
            found = self.over_rows(own).evaluate(names[0], linked[None, None], axis)[:, :, 0]
            found += self.family.log_slope(linked)[:, None] * (names[0] == "log_density")
            return found

        if rows.ends is None:
            return of_values(some)
        ends = rows.ends[some]
        exact, found = ends[:, 0] == ends[:, 1], np.empty((self.draws, len(some), axis))
        if exact.any():
            found[:, exact] = of_values(some[exact])
        if not exact.all():
            edges = self.family.link_interval(ends[~exact]).T[None]
            logs = self.over_rows(some[~exact]).evaluate(names[1], edges, axis)[:, :, 0]
            found[:, ~exact] = softmax(logs, axis=-1) if names[0] == "membership" else logs
        return found

    def simulate(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """New values (draws, groups, n), and the components that they came from."""
        if self.share is not None and self.rows > 1:
            rows = rng.choice(self.rows, (n, self.draws), p=self.share)
            found = [self._a_row_for_each_draw(some).simulate(1, rng) for some in rows]
            values, components = (np.concatenate(part, axis=2) for part in zip(*found, strict=True))
            return values, components
        both = self.evaluate("draw", rng.integers(2**32, size=(n, 2, 1)).astype(float), axis=2)
        return self._values(both[..., 0]), both[..., 1]

    def _a_row_for_each_draw(self, rows: np.ndarray) -> "Predictive":
        pairs = zip(self.coefficients, self.over_rows(rows).designs, strict=True)
        predictors = tuple((c * d[:, None]).sum(axis=2, keepdims=True) for c, d in pairs)
        return replace(self, coefficients=predictors, designs=(np.ones((1, 1)),) * 3, share=None)

    @property
    def _ends(self) -> tuple[float, float]:
        return self.support or (-np.inf, np.inf)

    def _values(self, linked: np.ndarray) -> np.ndarray:
        y, (low, high) = self.family.unlink(linked), self._ends
        if self.family.discrete:
            return np.round(y).clip(max(0, np.ceil(low)), np.ceil(high) - 1) + 0.0
        return y.clip(low, high)

    def _inside(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points on the link scale, and what turns a density there into that of y."""
        linked = self.family.link(y)
        inside = (self._ends[0] <= y) & (self.family.just_above(y) <= np.ceil(self._ends[1]))
        inside &= (y <= self._ends[1]) & ~np.isinf(linked)
        points = np.where(inside, linked, 0)
        return points[:, None, None], inside * np.exp(self.family.log_slope(points))
