"""Sections as HTML that needs no other file. Every piece of text is escaped."""

import base64
import io
import os
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.figure import Figure

from jaxmix import __version__
from jaxmix.results import pictures, text
from jaxmix.results.files import write_atomically
from jaxmix.results.text import Alert, Section

if TYPE_CHECKING:
    from jaxmix.results.batch import Batch
    from jaxmix.results.fit import Fit

STYLE = """
.jaxmix h1 { font-size: 1.4em; margin: 1em 0 .2em }
.jaxmix h2 { font-size: 1.05em; margin: 1.4em 0 .4em }
.jaxmix p { margin: .3em 0; max-width: 52em; overflow-wrap: anywhere }
.jaxmix section { margin-bottom: 1em; overflow-x: auto }
.jaxmix .alert { border-left: 4px solid #D55E00; background: #D55E0018; padding: .4em .7em }
.jaxmix img { max-width: 100%; background: white }
.jaxmix table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin-bottom: .6em }
.jaxmix th, .jaxmix td { padding: .15em .7em; text-align: right; white-space: nowrap }
.jaxmix tr { border-bottom: 1px solid #8883 }
.jaxmix tbody th { text-align: left; font-weight: normal }
"""
PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<body style="font: 15px/1.45 system-ui, sans-serif; max-width: 70em; margin: auto; padding: 1em">
{body}
<footer style="color: #666; margin-top: 2em">Made with jaxmix {version}</footer>
"""
KEY = (
    '"ok" means that the sampler converged. An estimate is a posterior mean, _sd is its sd, and '
    "_lower and _upper bound its central {:g}% interval."
)
ROWS_IN_A_NOTEBOOK = 20


def of_fit(fit: "Fit", answers: Sequence[Section] = ()) -> list[Section]:
    head, priors, estimates, convergence, goodness, *modes = text.fit_sections(fit)
    rootogram = pictures.one(pictures.loose_axes(1), pictures.rootogram, fit, None)
    return [
        Section(head.title, [*head.parts, *convergence.parts, *goodness.parts, _overview(fit)]),
        *answers,
        estimates,
        *text.crossing_sections(fit),
        *modes,
        priors,
        *text.reading_sections(fit),
        Section("Hanging rootogram", [rootogram]),
        text.counts_section(fit),
    ]


def of_comparison(table: pd.DataFrame) -> list[Section]:
    if table.index.nlevels > 1:
        return [Section("Comparison of each data set's fits", [_rounded(table.reset_index())])]
    (section,) = text.comparison_sections(table)
    figure = pictures.one(pictures.loose_axes(1), pictures.comparison, table)
    return [Section(section.title, [*section.parts, figure])]


def of_batch(batch: "Batch", table: pd.DataFrame, prob: float) -> list[Section]:
    """`table` is from `Batch._with_goodness`, and any intervals in it hold `prob`."""
    names, example = batch._to_show(), batch._example()
    sections, key = [Section(str(batch), [])], KEY
    if example is not None:
        of = getattr(example.data, "name", "binned counts")
        most = "up to " * ("k" in table)
        sections[0].parts.append(f"Mixtures of {most}{example.model}, fitted to {of}.")
        sections[0].parts.extend(map(Alert, batch._describe_caveats()))
        if message := batch._describe_poor_fits(table):
            sections[0].parts.append(Alert(message))

        def figure(names: list, *panel: Any) -> Figure:
            axes = pictures.loose_axes(len(names), small=True)
            return pictures.multiples(batch, names, axes, *panel)

        title = "The fits" if len(names) == len(batch) else f"{len(names)} of the fits"
        sections.append(Section(title, [figure(names, pictures.distribution, None)]))
        for covariate in example.gate_covariates[:1]:
            key += " A crossing is where two components' weights are equal."
            if gated := [name for name in names if batch[name].gate_covariates]:
                gates = figure(gated, pictures.gate, covariate)
                sections.append(Section(f"Their weights against {covariate}", [gates]))
    table = table.drop(columns=table.filter(regex=r"^weight_coef(_sd)?\[0,").columns)
    return [*sections, Section("Estimates", [key.format(100 * prob), _rounded(table)])]


def batch_for_notebook(batch: "Batch") -> str:
    shown = _rounded(batch.summary().head(ROWS_IN_A_NOTEBOOK))
    rest = len(batch) - len(shown)
    return _fragment([Section(str(batch), [shown, *[f"and {rest:,} more"] * bool(rest)])])


def for_notebook(sections: list[Section], fit: "Fit | None" = None) -> str:
    if fit is not None:
        sections[0].parts.append(_overview(fit))
    return _fragment(sections)


def write(path: str | os.PathLike, sections: list[Section], title: str = "") -> None:
    sections = [Section(title, [])] * bool(title) + sections
    page = PAGE.format(
        title=escape(sections[0].title), body=_fragment(sections), version=__version__
    )
    write_atomically(Path(path).expanduser(), page.encode(errors="backslashreplace"))


def _overview(fit: "Fit") -> Figure:
    return pictures.overview(fit, None, None, pictures.loose_axes)


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    def cell(value: Any) -> str:
        return "" if pd.isna(value) else f"{value:.5g}" if isinstance(value, float) else str(value)

    cells = table.map(cell)
    cells = cells.loc[:, (cells != "").any()]
    return cells.set_axis(table.index.map(str)) if table.index.name else cells


def _fragment(sections: list[Section]) -> str:
    found = []
    for i, (title, parts) in enumerate(sections):
        tag = "h2" if i else "h1"
        heading = f"<{tag}>{escape(title)}</{tag}>" if title else ""
        found.append(f"<section>{heading}{''.join(_html(part, title) for part in parts)}</section>")
    # The two classes keep a notebook from typesetting a name such as $x$ as mathematics.
    classes = "jaxmix tex2jax_ignore mathjax_ignore"
    return f'<style>{STYLE}</style><div class="{classes}">\n' + "\n".join(found) + "\n</div>"


def _html(part: Any, title: str) -> str:
    if isinstance(part, str):
        return f"<p{' class=alert' * isinstance(part, Alert)}>{escape(part)}</p>"
    if isinstance(part, Figure):
        buffer = io.BytesIO()
        part.savefig(buffer, format="png", dpi=144)
        source = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
        return f'<img alt="{escape(title)}" width={80 * part.get_figwidth():.0f} src="{source}">'
    named = not isinstance(part.index, pd.RangeIndex)

    def row(name: Any, cells: Any, tag: str) -> str:
        first = f"<th>{escape(str(name))}</th>" * named
        return f"<tr>{first}{''.join(f'<{tag}>{escape(str(c))}</{tag}>' for c in cells)}</tr>\n"

    body = "".join(row(name, cells, "td") for name, *cells in part.itertuples(name=None))
    head = row(part.index.name or "", part.columns, "th")
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
