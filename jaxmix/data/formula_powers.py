"""Powers in a formula that formulaic does not evaluate as users expect.

It reads `x^2` and `x**2` as the interactions of x with itself, which are x, and its `exp10(x)` is
x to the tenth. Both are refused.
"""

import re
from collections.abc import Iterator
from typing import Any

from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

from jaxmix.errors import InputError

_EXP10 = re.compile(r"(?<![\w.])exp10\s*\(")


def check_powers(formula: str) -> None:
    if _EXP10.search(formula):
        raise InputError(f"the formula {formula!r} cannot use exp10; write I(10**x) for exp10(x)")
    for base, exponent in _find_powers_of_one_term(DefaultFormulaParser().get_ast(formula)):
        raise InputError(
            f"in the formula {formula!r}, a power of one term means its interaction with itself, "
            f"which adds nothing; for the arithmetic power write I({base}**{exponent.token})"
        )


def migrate_powers(formula: str) -> str:
    """A formula with the same columns that the first release gave `formula`."""
    powers = _find_powers_of_one_term(DefaultFormulaParser().get_ast(formula))
    for _, exponent in sorted(powers, key=lambda power: -power[1].source_start):
        head = re.sub(r"\s*(\^|\*\*)\s*$", "", formula[: exponent.source_start])
        formula = head + formula[exponent.source_end + 1 :]
    while match := _EXP10.search(formula):
        end, depth = match.end(), 1
        while depth:
            depth, end = depth + {"(": 1, ")": -1}.get(formula[end], 0), end + 1
        argument = formula[match.end() : end - 1]
        formula = f"{formula[: match.start()]}np.power({argument}, 10){formula[end:]}"
    return formula


def _find_powers_of_one_term(node: Any) -> Iterator[tuple[str, Any]]:
    """The term and the exponent's token, for each."""
    if isinstance(node, ASTNode):
        for argument in node.args:
            yield from _find_powers_of_one_term(argument)
        if node.operator.symbol in ("^", "**") and not isinstance(node.args[1], ASTNode):
            terms = list(node.args[0].to_terms())
            if len(terms) == 1 and node.args[1].token != "1":
                yield "*".join(factor.expr for factor in terms[0].factors), node.args[1]
