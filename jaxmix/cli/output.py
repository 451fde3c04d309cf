"""What the commands print and write."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from jaxmix.cli.questions import Questions
from jaxmix.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from jaxmix.results.batch import Batch
    from jaxmix.results.fit import Fit
    from jaxmix.results.text import Section

BAD_INPUT, NOT_CONVERGED = 2, 3


def note(text: str) -> None:
    print(f"jaxmix: {text}", file=sys.stderr)


def note_reading(data: Any) -> None:
    """How a table was read; for groups, how the first that can be read was."""
    for name in data if isinstance(data, Mapping) else [None]:
        with suppress(InputError):
            if notes := (data[name] if isinstance(data, Mapping) else data).notes:
                note("; ".join(notes))
            return


@dataclass
class Files:
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Write the picture, as PNG, PDF or SVG.")
    ] = None
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write one self-contained page.")
    ] = None

    csv: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write the estimates, for a spreadsheet.")
    ] = None
    title = ""
    """The data set's name, if it has one."""

    def __post_init__(self) -> None:
        for path, kinds in (
            (self.plot, (".png", ".pdf", ".svg")),
            (self.report, (".html", ".htm")),
            (self.csv, (".csv",)),
        ):
            if path and path.suffix.lower() not in kinds:
                raise InputError(f"{path} must end in {' or '.join(kinds)}")
        if self.plot:
            import matplotlib

            matplotlib.use("agg")

    def check_paths(self, inputs: Iterable[Path], output_directory: Path | None = None) -> None:
        """Refuse, before any sampling, a file that is an input or that could not be written."""
        inputs = [path for path in inputs if path.is_file()]
        for flag, path in {"--plot": self.plot, "--report": self.report, "--csv": self.csv}.items():
            if path is None:
                continue
            if path.exists() and (same := [other for other in inputs if path.samefile(other)]):
                raise InputError(f"{flag} would write over the data in {same[0]}")
            if output_directory and path.parent.resolve() == output_directory.resolve():
                if path.name in ("summary.csv", "comparison.csv"):
                    raise InputError(f"--out writes its own {path.name}; give {flag} another name")
                output_directory.mkdir(parents=True, exist_ok=True)
            existed = os.path.lexists(path)
            path.open("ab").close()
            if not existed:
                path.unlink()

    def write_plot(self, figure: "Figure") -> None:
        from matplotlib import pyplot

        if self.title:
            figure.suptitle(self.title, parse_math=False)
        figure.savefig(str(self.plot), dpi=150)
        pyplot.close(figure)
        note(f"wrote {self.plot}")

    def write_csv(self, table: "pd.DataFrame") -> None:
        from jaxmix.results.files import write_csv

        if self.csv:
            write_csv(self.csv, table)
            note(f"wrote {self.csv}")

    def write_report(self, sections: "list[Section]") -> None:
        from jaxmix.results import report

        report.write(str(self.report), sections, self.title)
        note(f"wrote {self.report}")


def show(result: Any, questions: Questions, files: Files, by: str = "name") -> int:
    """Print a fit, a batch or a choice of k, write its files, and give the exit status."""
    from jaxmix.results.choice import BatchChoice, Choice
    from jaxmix.results.comparison import doubt
    from jaxmix.results.fit import Fit

    if isinstance(result, Fit):
        return _show_fit(result, questions, files, None)
    if not isinstance(result, Choice | BatchChoice):
        return _show_batch(result, questions, files, by)
    if isinstance(result, Choice):
        status = _show_fit(result.fit, questions, files, result.table.sort_index())
    else:
        status = _show_batch(result.batch, questions, files, by)
        note(result.tally())
    if cause := doubt(result.table):
        note(cause)
    return NOT_CONVERGED if cause else status


def _show_fit(fit: "Fit", questions: Questions, files: Files, table: "pd.DataFrame | None") -> int:
    """With the answers of its kind: expected counts for bins, crossings for a gate."""
    import pandas as pd

    from jaxmix.data.bins import Bins
    from jaxmix.results import text
    from jaxmix.results.summary import summarize

    sections = [] if table is None else text.comparison_sections(table)
    sections += text.fit_sections(fit)
    sections += [text.counts_section(fit)] if isinstance(fit.data, Bins) else []
    print(text.as_text(sections + text.crossing_sections(fit)), flush=True)
    asked = [summarize(call(fit), questions.prob) for call in questions.draws.values()]
    if answers := _answers(fit, questions, asked):
        print(f"\n{text.as_text(answers)}")
    if files.csv:
        crossings = (
            summarize(fit._named_crossing(n), questions.prob)
            for n in fit.gate_covariates
            if f"crossing={n}" not in questions.draws
        )
        every = pd.concat([fit.summary(questions.prob), *asked, *crossings])
        files.write_csv(every.rename_axis("quantity"))
    if files.plot:
        files.write_plot(fit.plot())
    if files.report:
        from jaxmix.results import report

        files.write_report(
            ([] if table is None else report.of_comparison(table)) + report.of_fit(fit, answers)
        )
    for alert in text.get_alerts(sections):
        note(alert.replace("NOT CONVERGED", "the fit did not converge"))
    return 0 if fit.converged else NOT_CONVERGED


def _answers(fit: "Fit", questions: Questions, asked: "list[pd.DataFrame]") -> "list[Section]":
    import pandas as pd

    from jaxmix.results import text

    found = []
    if asked:
        table = pd.concat(asked)
        notes = table.pop("note").dropna().items() if "note" in table else ()
        table = table.fillna({"exists": 1}) if "exists" in table else table
        alerts = [text.Alert(f"{name} is {words}.") for name, words in notes]
        of = "" if questions.component is None else f" of component {questions.component}"
        title = f"Quantities{of}, with central {100 * questions.prob:g}% intervals"
        found.append(text.Section(title, [text.format_estimates(table), *alerts]))
    if scores := {n: getattr(fit, n)().totals() for n in questions.checks if n != "goodness"}:
        table = pd.DataFrame.from_dict(scores, "index")
        found.append(
            text.Section("Scores", [table.map(lambda v: f"{v:.2f}" if isinstance(v, float) else v)])
        )
    return found


def _show_batch(batch: "Batch", questions: Questions, files: Files, by: str) -> int:
    from jaxmix.results.files import csv_text

    table = batch.summary()
    failed = table["status"] == "failed"
    if failed.all() and table["message"].nunique() == 1:
        raise InputError(table["message"].iloc[0])
    try:
        if not failed.all():
            table = _with_answers(batch, table, questions)
        files.write_csv(table.rename_axis(by))
    finally:
        # A question that cannot be answered must not cost the user the fits.
        print(csv_text(table.rename_axis(by)), end="", flush=True)
    if files.plot and not failed.all():
        files.write_plot(batch.plot())
    if files.report:
        from jaxmix.results import report

        table = batch._with_goodness(table)
        files.write_report(report.of_batch(batch, table.rename_axis(by), questions.prob))
    note(str(batch))
    for remark in batch._describe_caveats():
        note(remark)
    if message := batch._describe_poor_fits(table):
        note(message)
    return 0 if (table["status"] == "ok").all() else NOT_CONVERGED


def _with_answers(batch: "Batch", table: "pd.DataFrame", questions: Questions) -> "pd.DataFrame":
    """The summary, with columns for each quantity and for a gate's crossings."""
    from jaxmix.results.batch import beside_status

    answers = batch._widened(questions.draws, questions.prob)
    for name in questions.checks:
        found = getattr(batch, name)().drop(columns="status")
        answers.append(found if name == "goodness" else found.add_suffix(f"_{name}"))
    return beside_status(table, answers)
