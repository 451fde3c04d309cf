"""Weighted subsamples of many rows, on which the search for modes is quick."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from jaxmix.data.indexing import find_distinct_rows
from jaxmix.model.blocks import Coefficients

MIN_SUBSAMPLE_SIZE, ROWS_PER_PARAMETER, GROWTH_FACTOR = 512, 80, 6
_STRATUM_COUNT = 64


@dataclass(frozen=True)
class WeightedRows:
    """Standardised rows, each of which stands for `count`."""

    y: np.ndarray
    """For intervals, (rows, 2)."""
    count: np.ndarray
    columns: Coefficients
    """Each (rows, terms - 1): the design without its intercept."""

    @classmethod
    def from_values(cls, y: np.ndarray, count: np.ndarray, designs: Coefficients) -> "WeightedRows":
        """Without covariates, tied rows are merged, if that at least halves them."""
        if all(design.shape[1] == 1 for design in designs):
            kind, examples = find_distinct_rows(y.reshape(len(y), -1))
            if 2 * len(examples) <= len(y):
                y, count = y[examples], np.bincount(kind, count)
        columns = (np.broadcast_to(d[:, 1:], (len(y), d.shape[1] - 1)) for d in designs)
        return cls(y, count, Coefficients(*columns))


def draw_subsamples(
    rows: WeightedRows, dimension: int, rng: np.random.Generator
) -> Iterator[WeightedRows]:
    """Ever larger samples, up to a third of the rows. Counts are in order, and average about 1.

    A plain sample would lose the few outlying rows for which a component may be needed. So half of
    each goes by how rare a row is in y, in y's residual, and in each column.
    """
    size = max(MIN_SUBSAMPLE_SIZE, ROWS_PER_PARAMETER * dimension)
    if 3 * size > len(rows.y):
        return
    slopes = rows.columns.loc
    fitted = slopes @ np.linalg.lstsq(slopes.T @ slopes, rows.y @ slopes)[0] if slopes.size else 0
    strata = _assign_strata(rows.y)
    rarity = [_compute_rarity(strata), _compute_rarity(_assign_strata(rows.y - fitted))]
    if columns := [column for part in rows.columns for column in part.T]:
        rarity.append(
            reduce(np.add, (_compute_rarity(_assign_strata(c)) for c in columns)) / len(columns)
        )
    share = rows.count / rows.count.sum() / 2 + sum(rarity) / len(rarity) / 2
    # Systematic sampling in this order gives each stratum of y its share in any file order.
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    while 3 * size <= len(rows.y):
        probability = np.minimum(size * share[order], 1)
        is_selected = np.diff(np.floor(np.cumsum(probability) + rng.uniform()), prepend=0) > 0
        count = rows.count[order[is_selected]] / probability[is_selected] * size / rows.count.sum()
        index, count = order[is_selected][np.argsort(count)], np.sort(count)
        yield WeightedRows(
            rows.y[index], count, Coefficients(*(part[index] for part in rows.columns))
        )
        size *= GROWTH_FACTOR


def _assign_strata(values: np.ndarray) -> np.ndarray:
    low, high = values.min(), values.max()
    return (
        ((values - low) * ((_STRATUM_COUNT - 1) / (high - low + 1e-300))).round().astype(np.uint8)
    )


def _compute_rarity(strata: np.ndarray) -> np.ndarray:
    """Shares that sum to 1, and give each occupied stratum the same."""
    count = np.bincount(strata)
    return (1 / (np.maximum(count, 1) * np.count_nonzero(count)))[strata]
