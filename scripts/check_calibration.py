"""Simulation-based calibration (Talts and others, 2018) through `fit_many`.

    python scripts/check_calibration.py --plot ranks.png
    python scripts/check_calibration.py normal --sets 300 --kernel nuts
    python scripts/check_calibration.py normal --sets 300 --without hastings   # must fail

Parameters are drawn from the prior, and data from them. If the posteriors are right, the rank of
each true value among its fit's draws is uniform. The exit status is 1 if some ranks are not.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats
from studies import LEVEL, STUDIES, Draws, Study

import jaxmix as jm
from jaxmix.execution import cache
from jaxmix.inference import chains, kernels
from jaxmix.model.blocks import Block

DRAWS = 199
"""Of each fit, evenly spaced. That is half the ESS of a batch's fits."""
FALSE_ALARMS = 0.01
"""The chance that a right sampler fails a study."""


def remove_jacobian() -> None:
    """That of the map which keeps a parameter inside its prior's bounds."""
    constrain = Block.constrain_values
    Block.constrain_values = lambda *arguments: (constrain(*arguments)[0], 0.0)


def remove_hastings() -> None:
    """An independence step then ignores how likely the proposal was to make it."""
    chains.compute_log_weight = lambda points: points.log_density


FAULTS = {"jacobian": remove_jacobian, "hastings": remove_hastings}


def ranks_of(study: Study, truth: Draws, fit: jm.Fit) -> dict[str, int]:
    def some(draws: Any) -> np.ndarray:
        flat = draws.to_numpy().reshape(-1, *draws.shape[2:])
        return flat[np.linspace(0, len(flat) - 1, DRAWS).astype(int)]

    both = {name: np.concatenate([truth[name], some(fit.posterior[name])]) for name in truth}
    columns = study.in_order(both)
    columns["log-likelihood"] = study.log_likelihood(both, fit.data)
    columns["quantile"] = np.append(study.quantile(truth), some(fit.quantile(LEVEL)))
    return {name: int((values[1:] < values[0]).sum()) for name, values in columns.items()}


def p_value(ranks: pd.Series) -> float:
    """For uniform ranks, by two tests.

    Neyman's smooth test sees a bias, or a wrong width or skew. The count of true values beyond
    all the draws sees a mode that is missed now and then.
    """
    powers = np.vander(np.linspace(-1, 1, DRAWS + 1), 5, increasing=True)
    shapes = np.linalg.qr(powers)[0][:, 1:] * np.sqrt(DRAWS + 1)
    smooth = stats.chi2.sf((shapes[ranks].sum(axis=0) ** 2).sum() / len(ranks), 4)
    beyond = stats.binom.sf(ranks.isin([0, DRAWS]).sum() - 1, len(ranks), 2 / (DRAWS + 1))
    return min(1, 2 * smooth, 2 * beyond)


def calibrate(study: Study, sets: int, seed: int, **options: Any) -> tuple[pd.DataFrame, dict]:
    """The ranks of every data set that was fitted, converged or not, and what they come to."""
    prior, rng = study.from_prior(sets, seed), np.random.default_rng(seed)
    truths = [{name: values[i, None] for name, values in prior.items()} for i in range(sets)]
    datasets, began = [study.simulate(truth, rng) for truth in truths], time.perf_counter()
    batch = study.model.fit_many(datasets, seed=seed, **options)
    summary, seconds = batch.summary(), time.perf_counter() - began
    fitted = summary.index[summary["status"] != "failed"]
    ranks = pd.DataFrame([ranks_of(study, truths[i], batch[i]) for i in fitted], fitted)
    p_values, tail = ranks.apply(p_value), (DRAWS + 1) // 40
    found = {
        "sets": sets,
        "refused": sets - len(fitted),
        "not converged": (summary["status"] == "not converged").sum(),
        "not identified": (~summary["identified"][fitted]).sum(),
        "95% intervals cover": f"{((tail <= ranks) & (ranks <= DRAWS - tail)).mean(axis=None):.1%}",
        "worst": p_values.idxmin(),
        # Bonferroni's correction, for the number of quantities.
        "p": min(1, len(p_values) * p_values.min()),
        "seconds": round(seconds),
    }
    if "precision" in summary:
        found["in float32"] = (summary["precision"] == "float32").sum()
    return ranks, found


def plot(studies: dict[str, pd.DataFrame], path: Path) -> None:
    figure = Figure((0.6 + 2.3 * len(studies), 2.9), layout="constrained")
    panels, level = figure.subplots(1, len(studies), sharey=True, squeeze=False)[0], DRAWS + 1
    share = np.linspace(0, 1, level + 1)
    colours = {"log-likelihood": "#D55E00", "quantile": "#0072B2"}
    for axes, (title, ranks) in zip(panels, studies.items(), strict=True):
        band = np.array(stats.binom.interval(0.999, len(ranks), share)) / len(ranks) - share
        axes.fill_between(share, *band, color="0.92", label="99.9% band")
        for name, own in ranks.items():
            below = np.append(0, np.bincount(own, minlength=level).cumsum()) / len(own)
            style = {
                "color": colours.get(name, "0.55"),
                "linewidth": 1.3 if name in colours else 0.5,
            }
            axes.plot(
                share, below - share, label=name if name in colours else "a parameter", **style
            )
        axes.set(title=title, xlabel="rank", xticks=[0, 0.5, 1])
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("ECDF, less the uniform's")
    handles = dict(zip(*panels[0].get_legend_handles_labels()[::-1], strict=True))
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}; all by default")
    parser.add_argument("--sets", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kernel", choices=list(kernels.KERNELS), default="auto")
    parser.add_argument("--precision", choices=["float64", "float32"], default="float64")
    parser.add_argument("--without", choices=list(FAULTS), help="break the sampler on purpose")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(STUDIES):
        parser.error(f"unknown study {unknown.pop()!r}")
    warnings.simplefilter("ignore", jm.ConvergenceWarning)
    warnings.simplefilter("ignore", jm.PoorFitWarning)
    warnings.simplefilter("ignore", jm.PriorWarning)
    if arguments.without:
        FAULTS[arguments.without]()
    jm.cache_programs()
    if arguments.without:
        # Cached traces would be those of the correct sampler. Compiled code is keyed by its text.
        cache.active_directory = None
    options = {name: getattr(arguments, name) for name in ("sets", "seed", "kernel", "precision")}
    ranks, passed = {}, True
    for name in arguments.studies or STUDIES:
        ranks[name], found = calibrate(STUDIES[name], **options)
        passed &= (own := found["p"] >= FALSE_ALARMS)
        shown = "; ".join(
            f"{key} {value}" for key, value in (found | {"p": f"{found['p']:.2g}"}).items()
        )
        print(f"{name} {'passes' if own else 'FAILS'}: {shown}", flush=True)
    if arguments.plot:
        plot(ranks, arguments.plot)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
