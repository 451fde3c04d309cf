"""From classes as they are printed to the edges that they mean."""

import numpy as np

from jaxmix.data.bins import compute_edge_tolerance, describe_bin
from jaxmix.errors import InputError

# The share of a unit by which a class reaches below its printed lower edge.
ROUNDING_OFFSETS = {"nearest": 0.5, "down": 0.0}


def resolve_rounding(
    lower: np.ndarray,
    upper: np.ndarray,
    is_strict: np.ndarray,
    rounding: str,
    classes: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """For sorted classes. Those that are missing from the middle are added after them.

    `is_strict` marks open classes such as "under 5". `classes` holds the sorted edges (n, 2) of all
    the closed classes in a table with groups.
    """
    lower, upper, notes = lower.copy(), upper.copy(), []
    # "Under 5" beside "5-14" touches it, and says nothing of the rounding.
    first = len(lower) > 1 and np.isinf(lower[0]) and (is_strict[0] or upper[0] == lower[1])
    last = len(lower) > 1 and np.isinf(upper[-1]) and (is_strict[-1] or lower[-1] == upper[-2])
    inner = slice(int(first), len(lower) - int(last))
    if unit := _find_rounding_unit(*_add_absent_classes(lower[inner], upper[inner], classes)):
        # "Over 65" beside "45-64" is meant as "65 and over".
        last = last and not np.isclose(lower[-1] - upper[-2], unit, atol=0)
        first = first and not np.isclose(lower[1] - upper[0], unit, atol=0)
        upper[0], lower[-1] = upper[0] - unit * first, lower[-1] + unit * last
        below, starts_at_zero = ROUNDING_OFFSETS[rounding] * unit, lower[0] == 0
        lower, upper = lower - below, upper + (unit - below)
        lower[0] = 0 if starts_at_zero else lower[0]
        how = "to the nearest" if rounding == "nearest" else "down to a multiple of"
        notes.append(f"the classes hold values rounded {how} {unit:g}")
    lower, upper, gap_notes = fill_gaps(lower, upper, 1e-6 * unit)
    return lower, upper, notes + gap_notes


def fill_gaps(
    lower: np.ndarray, upper: np.ndarray, min_tolerance: float = 0
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Sorted classes, followed by those that are missing from the middle."""
    gap, upper, notes = lower[1:] - upper[:-1], upper.copy(), []
    tolerance = np.maximum(compute_edge_tolerance(lower, upper), min_tolerance)
    upper[:-1] = np.where(np.abs(gap) <= tolerance, lower[1:], upper[:-1])
    if (missing := gap > tolerance).any():
        starts, ends = upper[:-1][missing], lower[1:][missing]
        more = f" and {len(starts) - 1} more" if len(starts) > 1 else ""
        notes.append(f"no row for {describe_bin(starts[0], ends[0])}{more}: taken as empty")
        lower, upper = np.append(lower, starts), np.append(upper, ends)
    return lower, upper, notes


def compute_edges_between_cuts(cuts: np.ndarray, side: str) -> tuple[np.ndarray, np.ndarray]:
    """Sorted edges on one side of the classes, each of which reaches to its neighbour."""
    if side == "upper":
        return np.append(-np.inf, cuts[:-1]), cuts
    return cuts, np.append(cuts[1:], np.inf)


def compute_edges_around_midpoints(midpoints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For sorted midpoints: evenly spaced, perhaps with some missing, or even in the logarithm."""
    steps = np.diff(midpoints) / np.diff(midpoints).min(initial=np.inf)
    is_even = len(steps) and np.abs(steps - steps.round()).max() <= 0.02
    if is_geometric(midpoints) and not (is_even and (steps.max() < 1.5 or len(steps) < 3)):
        logs = np.pad(np.log(midpoints), 1, "reflect", reflect_type="odd")
        edges = np.exp((logs[:-1] + logs[1:]) / 2)
        return edges[:-1], edges[1:]
    if not is_even or (steps < 1.5).mean() < 0.5:
        raise InputError(
            "midpoints must be two or more, evenly spaced in value or in the logarithm; otherwise "
            "give the edges"
        )
    step, index = np.ptp(midpoints) / steps.round().sum(), np.append(0, steps.round().cumsum())
    return midpoints[0] + step * (index - 0.5), midpoints[0] + step * (index + 0.5)


def is_geometric(values: np.ndarray) -> bool:
    """Whether sorted values have a constant ratio, once rounded to three significant digits."""
    if len(values) < 3 or not 0 < values[0] < values[-1] < np.inf:
        return False
    logs = np.log(values)
    error = np.abs(logs - np.linspace(logs[0], logs[-1], len(logs))).max()
    return bool(error < min(0.008, np.ptp(logs) / len(logs) / 3))


def _add_absent_classes(
    lower: np.ndarray, upper: np.ndarray, classes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """A group that leaves out its empty classes has gaps which only the other groups explain."""
    if classes is None or len(lower) < 2:
        return lower, upper
    first, last = np.searchsorted(classes[:, 0], [upper[0], lower[-1]])
    near = classes[first:last]
    following = np.searchsorted(lower, near[:, 0], side="right")
    absent = near[(near[:, 0] >= upper[following - 1]) & (near[:, 1] <= lower[following])]
    if len(absent):
        low, high = np.unique(np.vstack([np.column_stack([lower, upper]), absent]), axis=0).T
        if (low[1:] >= high[:-1]).all():
            return low, high
    return lower, upper


def _find_rounding_unit(lower: np.ndarray, upper: np.ndarray) -> float:
    """The step from one class's upper edge to the next one's lower edge; 0 if the classes touch."""
    gap = lower[1:] - upper[:-1]
    tolerance = compute_edge_tolerance(lower, upper)
    has_gap = gap > tolerance
    if not has_gap.any() or (gap < -tolerance).any():
        return 0.0
    unit = float(f"{gap[has_gap].min():.7g}")
    narrowest = (upper - lower).min()
    if has_gap.all():
        # Otherwise the gaps are missing classes: 0-10, 15-25 is not rounded to fives.
        digit = np.isclose(np.log10(unit), np.round(np.log10(unit)))
        recurs = np.isclose(gap, unit).sum() > 1
        small = unit < narrowest * 0.999 or narrowest == 0
        return unit if (digit and unit <= 1) or (small and (digit or recurs)) else 0.0
    if unit < narrowest / 2:
        i = np.argmin(np.where(has_gap, gap, np.inf))
        raise InputError(
            f"some bins touch, but there is a gap from {describe_bin(upper[i], lower[i + 1])}; "
            'correct the edge, or pass rounding="exact" (--rounding exact) to leave the gap unseen'
        )
    return 0.0
