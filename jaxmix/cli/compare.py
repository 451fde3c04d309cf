"""`jaxmix compare`"""

from itertools import product
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxmix.cli import options, output
from jaxmix.cli.fit import load_saved
from jaxmix.errors import InputError

MOST_MODELS = 100


@options.with_groups
def compare(
    paths: Annotated[
        list[Path],
        Argument(help="Saved fits or folders; or with -k, one data file.", show_default=False),
    ],
    *,
    k: Annotated[
        list[str] | None, Option("-k", "--k", metavar="N|N-M", help="The number of components.")
    ] = None,
    y: options.Y = None,
    family: Annotated[list[str] | None, options.FAMILY] = None,
    weight: Annotated[list[str] | None, options.WEIGHT] = None,
    loc: Annotated[list[str] | None, options.LOC] = None,
    scale: Annotated[list[str] | None, options.SCALE] = None,
    overdispersed: options.Overdispersed = None,
    criterion: options.Criterion = "auto",
    reading: options.Reading,
    files: output.Files,
    sampling: options.Sampling,
    cache: options.Cache = True,
) -> int:
    """Rank saved fits of the same data, or fit and rank several models.

    For the second, repeat any of -k, --family, --weight, --loc and --scale. Every combination is
    fitted. With --by, or with saved batches, the table is CSV.
    """
    from jaxmix.results import comparison, text
    from jaxmix.results.files import csv_text

    files.check_paths(paths)
    options.use_cache(cache)
    comparison.check_criterion(criterion)
    choices = options.given(family=family, weight=weight, loc=loc, scale=scale)
    choices |= {} if overdispersed is None else {"overdispersed": [overdispersed]}
    if k and len(paths) == 1:
        if files.plot and reading.by:
            raise InputError("--plot draws one data set's comparison, so it cannot go with --by")
        formulas = [formula for some in (weight, loc, scale) for formula in some or ()]
        data, models = reading.read(paths[0], y, formulas), _models(k, choices)
        with sampling.client(reading.by) as client:
            flags = sampling.options | ({"client": client} if reading.by else {})
            method = "fit_many" if reading.by else "fit"
            fits = {str(model): getattr(model, method)(data, **flags) for model in models}
        output.note_reading(data)
    elif k or choices or y or (reading, sampling) != (options.Reading(), options.Sampling()):
        raise InputError("to fit models, give one data file and -k; saved fits take no such flags")
    elif len(paths) < 2:
        raise InputError("give two or more saved fits, or a data file with -k")
    else:
        fits = {str(path): load_saved(path) for path in paths}
    table = comparison.rank(fits, criterion)
    if table.index.nlevels > 1:
        table = table.rename_axis([reading.group, "model"])
        print(csv_text(table), end="")
    else:
        print(text.as_text(sections := text.comparison_sections(table)))
        for alert in text.get_alerts(sections):
            output.note(alert)
    files.write_csv(table)
    if files.plot:
        files.write_plot(comparison.plot_comparison(table))
    if files.report:
        from jaxmix.results import report

        files.write_report(report.of_comparison(table))
    if unsound := (table["status"] != "ok").sum():
        output.note(f"{unsound:,} of the fits failed or did not converge")
    return output.NOT_CONVERGED if unsound else 0


def _model(k: int, flags: dict[str, Any]) -> Any:
    """A gate or a curve is dropped where k is too small for it, unless each has its own family."""
    from jaxmix.mixture import Mixture

    return Mixture(k if "," in flags.get("family", "") else max(k, 3), **flags).with_k(k)


def _models(k: list[str], choices: dict[str, list]) -> list[Any]:
    ks = [number for text in k for number in options.k_range(text)]
    combinations: list[dict] = [
        dict(zip(choices, c, strict=True)) for c in product(*choices.values())
    ]
    if len(ks) * len(combinations) > MOST_MODELS:
        raise InputError(f"the flags combine into more than {MOST_MODELS} models")
    models = (_model(n, flags) for n in ks for flags in combinations)
    return list(dict.fromkeys(models))
