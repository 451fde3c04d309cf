"""`jaxmix fit` and `jaxmix show`"""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxmix.cli import options, output
from jaxmix.cli.questions import Questions
from jaxmix.errors import InputError

SINGLE = "fit"
"""A single data set is saved as a batch of one, so that its folder is as safe and as resumable."""


@options.with_groups
def fit(
    file: options.File,
    *,
    k: Annotated[
        str,
        Option(
            "-k",
            "--k",
            metavar="N|N-M",
            help="The number of components, or a range to choose from.",
            show_default=False,
        ),
    ],
    y: options.Y = None,
    family: Annotated[str, options.FAMILY] = "normal",
    weight: Annotated[str, options.WEIGHT] = "~ 1",
    loc: Annotated[str, options.LOC] = "~ 1",
    scale: Annotated[str, options.SCALE] = "~ 1",
    overdispersed: options.Overdispersed = None,
    criterion: options.Criterion = "auto",
    reading: options.Reading,
    questions: Questions,
    files: output.Files,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Save each fit and a summary here. The same command resumes."),
    ] = None,
    sampling: options.Sampling,
    cache: options.Cache = True,
) -> int:
    """Fit a mixture to a table of bins, or with --y to rows.

    With --by, fit each data set and print their summary as CSV.
    """
    files.check_paths([file, *map(Path, questions.at or ())], out)
    ks, data = options.k_range(k), reading.read(file, y, (weight, loc, scale))

    from jaxmix.mixture import Mixture

    options.use_cache(cache)
    formulas: dict[str, Any] = {"weight": weight, "loc": loc, "scale": scale}
    model = Mixture(ks[-1], family=family, **formulas)
    model = model if overdispersed is None else model.with_overdispersion(overdispersed)
    questions.check(model)
    flags = sampling.options | ({"smallest": ks[0], "criterion": criterion} if len(ks) > 1 else {})
    one: Any = model.choose_k if len(ks) > 1 else model.fit
    many: Any = model.choose_k_many if len(ks) > 1 else model.fit_many
    with sampling.client(reading.by) as client:
        if reading.by:
            result = many(data, out=out, client=client, **flags)
        elif out:
            result = many({SINGLE: data}, out=out, **{"ess": 1000} | flags)[SINGLE]
        else:
            result = one(data, **flags)
    output.note_reading(data)
    if out:
        output.note(f"saved in {out}")
    return output.show(result, questions, files, reading.group)


@options.with_groups
def show(
    path: Annotated[
        Path, Argument(help="A saved fit, or a folder from --out.", show_default=False)
    ],
    *,
    name: Annotated[str | None, Option(help="Show this one of a folder's data sets.")] = None,
    questions: Questions,
    files: output.Files,
    cache: options.Cache = True,
) -> int:
    """Print saved results, with any quantities, pictures or report."""
    files.check_paths(
        [
            path,
            *(path / name for name in ("summary.csv", "comparison.csv")),
            *map(Path, questions.at or ()),
        ]
    )
    options.use_cache(cache)
    result = load_saved(path)
    if name is None:
        return output.show(result, questions, files)
    names = {str(own): own for own in result} if isinstance(result, Mapping) else {}
    if name not in names:
        close = "".join(f"; did you mean {n!r}?" for n in get_close_matches(name, names, 1, 0.4))
        raise InputError(f"{path} has no data set {name!r}{close}")
    files.title = name
    return output.show(result[names[name]], questions, files)


def load_saved(path: Path) -> Any:
    from jaxmix.mixture import load

    result = load(path)
    return result[SINGLE] if path.is_dir() and list(result) == [SINGLE] else result
