"""Formulas turned into checked design matrices."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from jaxmix.data.columns import InvalidCell, create_missing_column_error, raise_for_invalid_rows
from jaxmix.data.dates import holds_dates, to_covariate_values
from jaxmix.errors import InputError

MAX_TERMS = 200
TIES = {"loc": ("spaced", "growth"), "scale": ("shared",)}
"""Words that stand in place of a formula, and tie the components together."""


@dataclass(frozen=True, eq=False)
class Design:
    """A formula applied to a table. `matrix` is (rows, terms), with the intercept first.

    The design of "~ 1" has a single row, which broadcasts against any number of rows.
    """

    terms: tuple[str, ...]
    matrix: np.ndarray
    covariates: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    spec: Any = None
    numeric_values: tuple[np.ndarray, ...] = ()
    """The column of each numeric covariate."""

    @property
    def varies(self) -> bool:
        return len(self.terms) > 1

    @property
    def numeric(self) -> list[str]:
        return [name for name in self.covariates if name not in self.categorical]

    def build_matrix(self, table: pd.DataFrame, training_table: pd.DataFrame) -> np.ndarray:
        """The matrix for new covariate values, coded as those in `training_table` were."""
        if not self.varies:
            return self.matrix
        table = _validate_columns(table, self.covariates, self.categorical)
        for name in self.categorical:
            if all(isinstance(level, str) for level in training_table[name].unique()):
                # A saved fit holds categories such as intervals and dates as text.
                table[name] = table[name].cat.rename_categories(str)
            if (unseen := ~table[name].isin(training_table[name].unique())).any():
                raise InputError(
                    f"column {name!r} has the category '{table[name][unseen].iloc[0]}', which is "
                    "not in the data that were fitted"
                )
        return _to_finite_matrix(_materialize(self.spec, table))

    def build_matrix_along(
        self, covariate: str, grid: np.ndarray, training_table: pd.DataFrame
    ) -> np.ndarray:
        """The matrix as one covariate runs over `grid`, with the others at their averages.

        The average of a categorical covariate is the mix of its categories in `training_table`.
        """
        if not self.varies:
            return self.matrix
        mix, share = pd.DataFrame(index=[0]), np.ones(1)
        if self.categorical:
            counts = training_table[list(self.categorical)].value_counts(normalize=True)
            counts = counts[counts > 0]
            mix, share = counts.index.to_frame(index=False), counts.to_numpy()
        table = mix.merge(pd.DataFrame({covariate: grid}), how="cross")
        for name in set(self.covariates) - set(table):
            table[name] = to_covariate_values(training_table[name]).mean()
        matrix = self.build_matrix(table, training_table).reshape(len(share), len(grid), -1)
        return np.tensordot(share, matrix, axes=1)


CONSTANT = Design(("Intercept",), np.ones((1, 1)))


def find_formula_columns(formula: str) -> tuple[str, ...]:
    """The columns that a formula uses, in order of name. Refuses a formula that is malformed."""
    if not isinstance(formula, str):
        raise InputError(f'a formula is text such as "~ x", not {formula!r}')
    return _find_formula_columns(formula)


@lru_cache(maxsize=256)
def _find_formula_columns(formula: str) -> tuple[str, ...]:
    if formula.replace(" ", "") in ("~1", "1"):
        return ()
    powers = [int(n[:3]) for n in re.findall(r"\)\s*(?:\*\*|\^)\s*(\d+)", formula)]
    products = max(
        len(re.findall(r"(?<!\*)\*(?!\*)", part))
        for part in re.sub(r"\([^()]*\)", "", formula).split("+")
    )
    if len(formula) > 10_000 or products > 8 or (formula.count("+") + 1) ** sum(powers) > 50_000:
        raise _create_term_limit_error(formula)
    import formulaic

    from jaxmix.data.expressions import find_expression_columns
    from jaxmix.data.formula_powers import check_powers

    try:
        parsed = _parse_formula(formula)
        if not isinstance(parsed, formulaic.SimpleFormula):
            raise InputError(f'the formula {formula!r} must have one side only, as in "~ x"')
        if len(parsed) == 0 or parsed[0] != "1":
            raise InputError(f"the formula {formula!r} must keep its intercept")
        check_powers(formula)
        used = set()
        for factor in (factor for term in parsed for factor in term.factors):
            if factor.eval_method is factor.EvalMethod.PYTHON:
                used |= find_expression_columns(factor.expr)
            elif factor.eval_method is factor.EvalMethod.LOOKUP:
                used.add(factor.expr)
    except (formulaic.errors.FormulaicError, SyntaxError, AttributeError) as error:
        raise InputError(
            f"cannot read the formula {formula!r}: {_get_first_line(error)}"
        ) from error
    return tuple(sorted(used))


def build_design(formula: str, table: pd.DataFrame) -> Design:
    """Apply a formula, refusing gaps, constant columns and columns that repeat others."""
    used = find_formula_columns(formula)
    if not used:
        return CONSTANT
    import formulaic

    for name in used:
        if name not in table:
            raise create_missing_column_error(table, name)
    if "Intercept" in used:
        raise InputError(
            "a covariate cannot be named 'Intercept', as a formula's constant is; rename it"
        )
    categorical = tuple(name for name in used if _is_categorical(table[name], formula))
    table = _validate_columns(table, used, categorical)
    for name in used:
        if (table[name] == table[name].iloc[0]).all():
            raise InputError(
                f"column {name!r} is constant, so {formula!r} can learn nothing from it"
            )
    if _count_max_terms(formula, table) > 4 * MAX_TERMS:
        raise _create_term_limit_error(formula)
    frame = _materialize(
        formulaic.ModelSpec(formula=_parse_formula(formula), na_action="ignore"),
        table,
        _get_spline_overrides(formula),
    )
    if frame.shape[1] > MAX_TERMS:
        raise _create_term_limit_error(formula)
    values = tuple(table[name].to_numpy(float) for name in used if name not in categorical)
    design = Design(
        tuple(frame.columns), _to_finite_matrix(frame), used, categorical, frame.model_spec, values
    )
    _check_rank(design, formula)
    return design


def _create_term_limit_error(formula: str) -> InputError:
    return InputError(
        f"the formula {formula[:100]!r} has more than the limit of {MAX_TERMS} terms; each "
        "category of a text column is one"
    )


def _count_max_terms(formula: str, table: pd.DataFrame) -> int:
    """A bound, found without building the matrix."""

    def count_columns(factor: Any) -> int:
        sizes = re.findall(
            r"\b(?:poly|bs|c[crs])\([^,]*,(?:\s*\d+|.*\b(?:df|degree)\s*=\s*\d+)", factor.expr
        )
        term_count = math.prod(int(re.split(r"\D", size)[-1]) for size in sizes)
        for name in (
            n for n in table if n == factor.expr or re.search(rf"\b{re.escape(n)}\b", factor.expr)
        ):
            if isinstance(table[name].dtype, pd.CategoricalDtype):
                term_count *= len(table[name].cat.categories)
        return term_count

    return sum(math.prod(map(count_columns, term.factors)) for term in _parse_formula(formula))


@lru_cache(maxsize=256)
def _parse_formula(formula: str) -> Any:
    import formulaic

    return formulaic.Formula(formula)


def is_marked_categorical(name: str, formula: str) -> bool:
    return bool(re.search(rf"\bC\(\s*`?{re.escape(name)}`?\s*[,)]", formula))


def _is_categorical(column: pd.Series, formula: str) -> bool:
    """Text is a category, unless it is mostly numbers or dates: then a stray word is a mistake."""
    if isinstance(column.dtype, pd.CategoricalDtype) or is_marked_categorical(
        str(column.name), formula
    ):
        return True
    if column.dtype.kind not in "OU" or holds_dates(column):
        return False
    looks_numeric = column.dropna().astype(str).str.fullmatch(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")
    return bool(looks_numeric.mean() < 0.5)


def _validate_columns(
    table: pd.DataFrame, names: tuple[str, ...], categorical: tuple[str, ...]
) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name in names:
        if name not in table:
            raise create_missing_column_error(table, name)
        column = table[name]
        if name in categorical:
            if isinstance(column.dtype, pd.ArrowDtype):
                column = column.astype(object)
            categories = column.astype("category").cat.remove_unused_categories().cat
            is_invalid = [isinstance(c, InvalidCell) for c in categories.categories] + [True]
            raise_for_invalid_rows(column, np.array(is_invalid)[categories.codes])
            columns[name] = (
                categories.as_ordered() if categories.ordered else categories.as_unordered()
            )
        else:
            columns[name] = to_covariate_values(column)
    return pd.DataFrame(columns, index=table.index)


def _get_spline_overrides(formula: str) -> dict[str, Any]:
    """A cubic spline that is a term by itself spans the intercept, unless it is centred."""
    from formulaic.transforms import cubic_spline, stateful_transform

    alone = [str(term) for term in _parse_formula(formula) if term.degree == 1]
    return {
        name: stateful_transform(
            partial(cubic_spline.cubic_spline, cyclic=name == "cc", constraints="center")
        )
        for name in ("cc", "cr", "cs")
        if any(term.startswith(f"{name}(") and "constraints" not in term for term in alone)
    }


def _materialize(spec: Any, table: pd.DataFrame, context: dict[str, Any] | None = None) -> Any:
    import formulaic

    from jaxmix.data.expressions import encode_categories

    try:
        # The log of a negative value is NaN here; `_to_finite_matrix` names the row.
        with np.errstate(all="ignore"):
            return spec.get_model_matrix(table, context={"C": encode_categories} | (context or {}))
    except formulaic.errors.FormulaicError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise InputError(f"cannot apply the formula: {_get_first_line(error)}") from error


def _to_finite_matrix(frame: pd.DataFrame) -> np.ndarray:
    return np.array([to_covariate_values(frame[term]) for term in frame.columns]).T


def _check_rank(design: Design, formula: str) -> None:
    centred = design.matrix[:, 1:] - design.matrix[:, 1:].mean(axis=0)
    size = np.linalg.norm(centred, axis=0)
    constant = size <= 1e-13 * np.linalg.norm(design.matrix[:, 1:], axis=0)
    # The diagonal of R is the part of each column that the columns before it do not explain.
    new_part = np.zeros(len(size))
    diagonal = np.abs(np.diag(np.linalg.qr(centred, mode="r")))
    new_part[: len(diagonal)] = diagonal
    if (bad := constant | (new_part <= 1e-7 * size)).any():
        i = int(np.argmax(bad))
        earlier = ", ".join(repr(term) for term in design.terms[1 : i + 1])
        cause = "is constant" if constant[i] else f"repeats what is in {earlier}"
        raise InputError(f"column {design.terms[i + 1]!r} {cause}; take it out of {formula!r}")


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
