"""Results in words and tables, as sections that a terminal or a page can show."""

import math
import textwrap
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmix.data.dates import TIME_UNIT
from jaxmix.data.rows import Rows
from jaxmix.results.advice import suggest_richer_model, suggest_simpler_model
from jaxmix.results.summary import flatten, summarize

if TYPE_CHECKING:
    from jaxmix.results.fit import Fit

MIN_RIVAL_WEIGHT = 0.05


class Alert(str):
    """A paragraph that the reader must not miss."""


class Section(NamedTuple):
    title: str
    parts: list[Any]
    """Paragraphs and tables of text. A page can also take figures."""


def as_text(sections: list[Section]) -> str:
    def shown(part: str | pd.DataFrame) -> str:
        if isinstance(part, str):
            return textwrap.fill(part, 100) if isinstance(part, Alert) else part
        return part.to_string(index=not isinstance(part.index, pd.RangeIndex))

    return "\n\n".join("\n".join([s.title, *map(shown, s.parts)]).strip("\n") for s in sections)


def get_alerts(sections: list[Section]) -> list[Alert]:
    return [part for section in sections for part in section.parts if isinstance(part, Alert)]


def fit_sections(fit: "Fit") -> list[Section]:
    data, result = fit.data, fit.record.result
    table = fit.summary()
    kind = table.index.str.partition("[").get_level_values(0)
    # The moments of a plain normal repeat its parameters, and a fixed quantity says nothing.
    repeats = {"mean": "loc", "sd": "scale"} if fit.model.family == "normal" else {}
    hidden = [moment for moment, name in repeats.items() if name in result.parameters]
    shown = ~kind.isin([*hidden, "mode_share"]) & (table["sd"] != 0)
    units = ["loc and scale act on the log of y. mean and sd are in the data's units."]
    units *= all(family.positive for family in fit.model.families)
    time_units = [f"{n} is in {TIME_UNIT}" for n in fit.model.get_time_covariates(data.covariates)]
    sections = [
        Section(f"Mixture of {fit.model}", [f"fitted to {_source(data)}", *time_units]),
        Section("Priors", [_prior(*entry) for entry in fit._prior_descriptions.items()]),
        Section("Estimates, with central 95% intervals", [format_estimates(table[shown]), *units]),
        Section("", _convergence(fit)),
        Section("", _goodness(fit, table)),
    ]
    if len(result.get_mode_shares()) > 1:
        title = "Separate modes share the posterior. Their shares, and the means in each:"
        alert = Alert("The estimates blend separate modes, and may describe none of them.")
        sections.append(Section(title, [_modes(fit).map("{:.4g}".format), alert]))
    return sections


def reading_sections(fit: "Fit") -> list[Section]:
    return [Section("How the table was read", ["; ".join(fit.data.notes)])] * bool(fit.data.notes)


def _source(data: Any) -> str:
    if isinstance(data, Rows):
        vague = int(data.frequency @ ~data.exact)
        return f"{data.total:,} values of {data.name}" + f", {vague:,} only as intervals" * (
            vague > 0
        )
    text = ("shares" if data.shares else f"{data.total:,} counts") + f" in {len(data):,} bins"
    text += f" of {len(data.tables):,} tables" * (len(data.tables) > 1)
    text += ", truncated at the ends" * (data.outside == "unseen")
    text += "" if data.known is None else f", {data.known.sum():,.0f} of known component"
    return text + ", with a known mean" * any(table.mean is not None for table in data.tables)


def _prior(name: str, words: str) -> str:
    return f"  {name} {'' if words.startswith('fixed') else '~ '}{words}"


def _convergence(fit: "Fit") -> list[str]:
    found, result = fit.diagnostics, fit.record.result
    chains, draws = result.mode.shape
    lines = [
        "Converged." if fit.converged else Alert(f"NOT CONVERGED: {fit.message}"),
        f"R-hat {found['r_hat']:.3f}, bulk ESS {found['ess_bulk']:,.0f}, tail ESS "
        f"{found['ess_tail']:,.0f}, {found['divergences']} divergences; {chains} chains of "
        f"{draws:,} draws",
    ]
    if result.float32_error is not None:
        lines.append(
            f"In float32, whose rounding error at the draws is {result.float32_error:.1g} nats."
        )
    elif fit.record.options.precision == "float32":
        lines.append("Moved to float64, because float32 could not be shown to be accurate here.")
    if not fit.identified:
        lines.append(
            Alert(
                "The components are not identified: the data do not tell them all apart. The "
                "density, CDF and quantiles hold, and convergence is judged on the CDF. "
                + suggest_simpler_model(fit.model)
            )
        )
    return lines


def _goodness(fit: "Fit", table: pd.DataFrame) -> list[str]:
    found, binned = fit.goodness(), not isinstance(fit.data, Rows)
    lines = [
        f"Goodness of fit{'' if binned else ' to the histogram'}: deviance {found.deviance:,.1f} "
        f"on {found.df} degrees of freedom; posterior predictive {_format_p_value(found.p_value)}."
    ]
    if fit.overdispersed:
        is_automatic = fit.model.overdispersed == "auto" and not getattr(fit.data, "shares", False)
        cause = ", because the multinomial fits poorly" * is_automatic
        size = table.loc["effective_size", "mean"]
        lines.append(
            f"Overdispersed{cause}.\nA table says as much as {size:,.0f} independent observations "
            "would, and the deviance is scaled to that."
        )
    if found.has_poor_deviance:
        narrow = ("are " if binned else "may be ") + "far " * (found.excess > 2) + "too narrow"
        lines.append(
            Alert(
                f"The model does not fit these data, so its intervals {narrow}. The counts stray "
                f"from it about {found.excess:,.{found.excess < 10:d}f} times as far as chance "
                f"would explain. {suggest_richer_model(fit.problem.model, binned)}"
            )
        )
    if found.covariate_p_value is not None:
        along = f"{found.covariate!r} ({_format_p_value(found.covariate_p_value)})"
        lines.append(
            Alert(
                f"The model does not fit along {along}, so its estimates at given values of that "
                "covariate are biased. Try a spline in it, an interaction, or a formula for "
                "another parameter."
            )
            if found.has_poor_trend
            else f"No covariate shows a trend in the residuals; the closest is {along}."
        )
    lines += _find_prior_limits(fit, table)
    if "mass_outside" in table.index:
        share = table.loc["mass_outside", "mean"]
        lines.append(f"{share:.1%} of the fitted mixture lies beyond the ends of the table.")
    return lines


def _format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.0005 else f"p = {p_value:.2g}"


def _find_prior_limits(fit: "Fit", table: pd.DataFrame) -> list[str]:
    """Parameters whose intervals span a default prior's limit for an open bin."""
    names = []
    for (name, j), limit in fit.problem.upper_bounds.items():
        ends = table.loc[f"{name}[{j}]", ["lower", "upper"]].to_numpy(float)
        lower, upper = np.log(ends) if name == "scale" else ends
        names += [f"{name}[{j}]"] * bool(lower < limit < upper + 0.05)
    warning = (
        f"The prior's upper limit holds back {', '.join(names)}. So the prior drives the mean, "
        "the sd, the Gini and the quantiles inside the open top bin. Give the table's mean if you "
        "know it."
    )
    return [Alert(warning)] * bool(names)


def _modes(fit: "Fit") -> pd.DataFrame:
    result = fit.record.result
    names, values = flatten(fit.posterior)
    columns = {
        f"mode {mode}": [share, *values[result.mode == mode].mean(axis=0)]
        for mode, share in result.get_mode_shares().items()
    }
    return pd.DataFrame(columns, index=["share", *names])


def counts_section(fit: "Fit") -> Section:
    table = fit.expected_counts()
    whole = table["observed"].dtype.kind == "i"
    forms = dict.fromkeys(
        ["predicted_lower", "predicted_upper", "observed"], "{}" if whole else "{:.4g}"
    )
    forms |= {"lower": "{:.10g}", "upper": "{:.10g}", "expected": "{:.1f}" if whole else "{:.4g}"}
    names = table.columns.drop(["expected_lower", "expected_upper"])
    shown = pd.DataFrame({name: table[name].map(forms.get(name, "{}").format) for name in names})
    return Section("Observed against expected counts, with 95% predictive intervals", [shown])


def crossing_sections(fit: "Fit") -> list[Section]:
    return [
        Section(
            f"Where the weights are equal, in {name}",
            [format_estimates(summarize(fit.crossing(name)))],
        )
        for name in fit.gate_covariates
    ]


def comparison_sections(table: pd.DataFrame) -> list[Section]:
    chosen, by_k = table["chosen"].idxmax(), table.index.name == "k"
    is_uniform = {"identified": table["identified"].all(), "modes": (table["modes"] == 1).all()}
    is_uniform["refits"] = "refits" in table and not table["refits"].any()
    shown = table.drop(columns=["criterion", *compress(is_uniform, is_uniform.values())]).assign(
        chosen=table["chosen"].map({True: "*", False: ""})
    )
    for name in shown.select_dtypes(float):
        shown[name] = shown[name].map(
            ("{:.2f}" if name in ("pareto_k", "se", "weight") else "{:.1f}").format
        )
    prefix, passes = "k = " * by_k, not table["poor"][table["chosen"]].item()
    rule = f"the {'smallest' if by_k else 'simplest'} within noise of the best"
    rule += " among those that pass the goodness-of-fit test" * bool(table["poor"].any() and passes)
    parts: list[Any] = [shown.set_axis(table.index.map(str)), f"Chosen: {prefix}{chosen}, {rule}."]
    rivals = table.loc[~table["chosen"] & (table["weight"] >= MIN_RIVAL_WEIGHT), "weight"]
    if len(rivals):
        names = ", ".join(
            f"{prefix}{name} (weight {weight:.2f})" for name, weight in rivals.items()
        )
        parts.append(
            f"Close rivals: {names}. The chosen one's weight is "
            f"{table['weight'][table['chosen']].item():.2f}."
        )
    if table["poor"].all():
        parts.append(Alert("No candidate passes the goodness-of-fit test."))
    if by_k and chosen == table.index.max():
        parts.append("That is the largest k that was fitted, so a larger one may do better.")
    if "high_k" in table and table["high_k"].any():
        parts.append(
            Alert(
                "Some individuals sway a fit so much that its score is unreliable: high_k counts "
                "those with a Pareto k above 0.7."
            )
        )
    if (table["status"] != "ok").any():
        parts.append(Alert("A fit that did not converge has an unreliable score."))
    titles = {"loo": "PSIS-LOO", "waic": "WAIC", "evidence": "marginal likelihood (evidence)"}
    criterion = titles[table["criterion"].iloc[0]]
    return [Section(f"Comparison by {criterion}; diff is the shortfall from the best", parts)]


def format_estimates(table: pd.DataFrame) -> pd.DataFrame:
    """Each row to the digits that its sd supports."""
    formats = {"ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f", "exists": ".1%"}
    rows = []
    for row in table.drop(columns="median").to_dict("records"):
        digits = 2 - math.floor(math.log10(row["sd"])) if 0 < row["sd"] < math.inf else 3
        usual = f".{max(digits, 0)}f" if -9 < digits < 10 else ".5g"
        rows.append({name: format(value, formats.get(name, usual)) for name, value in row.items()})
    return pd.DataFrame(rows, index=table.index)
