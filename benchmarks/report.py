"""The results as Markdown tables and as a chart."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from races import best_peer, rates

LABELS = {
    "jaxmix": "jaxmix",
    "jaxmix-hmc": 'jaxmix, kernel="hmc"',
    "jaxmix-nuts": 'jaxmix, kernel="nuts"',
    "jaxmix-rwm": 'jaxmix, kernel="rwm"',
    "numpy": "NumPy random walk",
    "numpyro": "NumPyro",
    "nutpie": "PyMC with nutpie",
    "cmdstan": "CmdStan",
}
PROCESS_RATIOS = {"jaxmix, empty cache": "nutpie, empty cache", "jaxmix, second run": "numpyro"}


def number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}" if value < 1000 else f"{float(f'{value:.3g}'):,.0f}"


def spread(values: Any) -> str:
    """The median, with the range."""
    low, high = number(min(values)), number(max(values))
    return number(np.median(values)) + (f" ({low} to {high})" if low != high else "")


def table(title: str, rows: list[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[row.get(name, "") for name in names] for row in rows]
    cells = [[number(c) if isinstance(c, float) else str(c) for c in row] for row in cells]
    lines = [names, ["---"] * len(names), *cells]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def lead(ours: list[float], theirs: list[float]) -> np.ndarray:
    """Ratios within each repeat, where both ran in all of them."""
    return np.array(ours) / (theirs if len(ours) == len(theirs) else np.median(theirs))


def markdown(result: dict[str, Any]) -> str:
    if "rows" in result:
        return table(result["title"], result["rows"])
    if "seconds" in result:
        found = result["seconds"]
        rows = [{"Process": name, "Seconds": spread(times)} for name, times in found.items()]
        for row in rows:
            if (other := PROCESS_RATIOS.get(row["Process"])) in found:
                row["Ratio"] = f"{spread(lead(found[row['Process']], found[other]))} of {other}"
        return table(result["title"], rows)
    found = result["contenders"]
    ours = rates(found["jaxmix"]) if "jaxmix" in found else []
    return table(result["title"], [_row(n, found[n], ours, result["unit"]) for n in found])


def _row(name: str, entry: dict[str, Any], ours: list[float], unit: str) -> dict[str, Any]:
    runs, counted = entry["runs"], rates(entry)
    shown = counted or [run["rate"] for run in runs]
    row = {"Sampler": LABELS[name], unit: spread(shown) + ("" if counted else ", not converged")}
    row["jaxmix's lead"] = ""
    if ours and min(shown) > 0 and not name.startswith("jaxmix"):
        row["jaxmix's lead"] = spread(lead(ours, shown))
    if "of" in runs[0]:
        converged, of = (sum(run[key] for run in runs) for key in ("converged", "of"))
        row["Converged"] = f"{converged:,} of {of:,}"
    else:
        row["Runs that count"] = f"{len(counted)} of {len(runs)}"
    row["Compilation, s"] = f"{entry['compilation']:.1f}"
    if "own_start" in entry:
        row["Right from its own start"] = f"{sum(entry['own_start'])} of {len(entry['own_start'])}"
    return row


def chart(races: list[dict[str, Any]], path: Path) -> None:
    """A panel for each race, with jaxmix and the peers."""
    figure = Figure((7.5, 0.3 + 1.45 * len(races)), layout="constrained")
    for axes, race in zip(figure.subplots(len(races), squeeze=False)[:, 0], races, strict=True):
        found = {name: rates(entry) for name, entry in race["contenders"].items()}
        shown = {n: np.median(r) for n, r in found.items() if r and not n.startswith("jaxmix-")}
        colours = ["#1f6fb2" if name == "jaxmix" else "#a5adb5" for name in shown]
        bars = axes.barh([LABELS[name] for name in shown], list(shown.values()), color=colours)
        labels = {name: number(rate) for name, rate in shown.items()}
        if "jaxmix" in shown and (best := best_peer(race)) and shown[best] > 0:
            labels["jaxmix"] += f"  ({np.median(lead(found['jaxmix'], found[best])):.0f}×)"  # noqa: RUF001
        axes.bar_label(bars, list(labels.values()), padding=4)
        axes.set_title(f"{race['title']}: {race['unit']}", loc="left", fontsize=11)
        axes.set(xticks=[], xlim=(0, 1.3 * max(shown.values(), default=1)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=120)
