"""What a formula's terms may contain.

formulaic evaluates a term as Python. A formula can come from a saved file, so a term is held to
arithmetic on columns and a list of functions.
"""

import ast
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import C
from formulaic.utils.code import sanitize_variable_names

from jaxmix.data.formulas import MAX_TERMS
from jaxmix.errors import InputError

FUNCTIONS = {
    *["C", "I", "bs", "cc", "cr", "cs", "center", "poly", "scale", "standardize"],
    *["abs", "exp", "exp2", "log", "log10", "log2", "Treatment", "Sum", "Poly", "Helmert"],
    *[f"contr.{name}" for name in ("treatment", "sum", "poly", "helmert", "diff", "SAS")],
    *[f"np.{name}" for name, value in vars(np).items() if isinstance(value, np.ufunc)],
    *["np.clip", "np.where"],
}
CONSTANTS = {"np.pi", "np.e"}
_PLAIN = (ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.keyword, ast.expr_context)
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop)


def find_expression_columns(expression: str) -> set[str]:
    """The columns that a term such as "log(x + 1)" reads. Refuses one that could do more."""
    aliases: dict[str, str] = {}
    tree = ast.parse(sanitize_variable_names(expression, {}, aliases).strip(), mode="eval")

    def columns(node: ast.AST) -> set[str]:
        if isinstance(node, ast.Name):
            return {aliases.get(node.id, node.id)}
        if isinstance(node, ast.Attribute) and ast.unparse(node) in FUNCTIONS | CONSTANTS:
            return set()
        if isinstance(node, ast.Call) and ast.unparse(node.func) in FUNCTIONS:
            return set().union(*map(columns, [*node.args, *node.keywords]))
        if isinstance(node, _PLAIN + _ARITHMETIC) and not _is_unsafe(node):
            return set().union(*map(columns, ast.iter_child_nodes(node)))
        raise InputError(
            f"a formula cannot contain {ast.unparse(node)!r}; use arithmetic and functions such "
            "as log, np.sqrt, bs and C, or compute the column first"
        )

    return columns(tree)


def encode_categories(data: Any, *arguments: Any, **options: Any) -> Any:
    """formulaic's `C`, which would allocate any number of columns, and only warn of a new level."""
    levels = set(pd.unique(np.asarray(data)).tolist())
    if len(levels) > MAX_TERMS:
        raise InputError(
            f"C() has {len(levels):,} categories, beyond the limit of {MAX_TERMS} terms"
        )
    factor = C(data, *arguments, **options)

    def encode(*values: Any, encoder_state: dict[str, Any], **settings: Any) -> Any:
        if unseen := levels - set(encoder_state.get("categories", levels)):
            level = min(map(str, unseen))
            raise InputError(f"C() has the category '{level}', which was not fitted")
        return factor.__formulaic_metadata__.encoder(
            *values, encoder_state=encoder_state, **settings
        )

    return FactorValues(factor, encoder=encode)


def _is_unsafe(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        # formulaic pastes some terms into Python source, inside quotes that these could close.
        return isinstance(node.value, bytes) or bool(set(str(node.value)) & set('"\\\n'))
    # Python's integers are unbounded, so a power of constants could run for ever.
    grows = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow | ast.LShift)
    return grows and not any(isinstance(part, ast.Name) for part in ast.walk(node))
