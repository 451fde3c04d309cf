"""The grammar of labels such as "10-19", "(0, 5]", "$20,000 or more" and "unter 40 m²"."""

import re
import unicodedata
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jaxmix.data.columns import InvalidCell
from jaxmix.errors import InputError
from jaxmix.readers.numerals import CURRENCY, NUMERAL, TO_ASCII, NumberFormat

MAX_LABEL_LENGTH, MAX_EXTRA_WORDS = 200, 4
_JOIN = r"(?:or|and|&|of|en|oder|und|ou|et|o|y)"
_LESS = (
    "less|fewer|under|below|lower|smaller|younger|shorter|lighter|minder|kleiner|jonger|lager|onder|"
    "weniger|unter|darunter|junger|moins|inferieure?|menos|menor(?:es)?|inferior"
)
_MORE = (
    "more|greater|over|above|higher|larger|older|longer|heavier|meer|groter|ouder|hoger|boven|mehr|"
    "uber|ueber|daruber|grosser|alter|plus|superieure?|mas|mayor(?:es)?|superior"
)
_THAN = r"(?: (?:than|dan|als|de|que|a))?"
# Tried in order, on a label with # for its number. Each is the open side, and whether the number
# itself is left out.
_OPEN_ENDS = [
    (re.compile(pattern), side, strict)
    for pattern, side, strict in [
        (
            rf"<=|=<|\ble\b(?= ?#)|\b(?:{_LESS}) than or equal to"
            rf"|\b(?:no|not) (?:{_MORE}){_THAN}\b",
            -1,
            False,
        ),
        (
            rf">=|=>|\bge\b(?= ?#)|\b(?:{_MORE}) than or equal to"
            rf"|\b(?:no|not) (?:{_LESS}){_THAN}\b",
            1,
            False,
        ),
        (rf"\b{_JOIN} (?:{_LESS})\b|\bdownwards?$|以下$", -1, False),
        (rf"\b{_JOIN} (?:{_MORE}|up|upwards?)\b|\b(?:up|on)wards?$|以上$", 1, False),
        (r"(?:\+|\bplus\b)(?![^#]*#)|(?<=#) ?[-~]$", 1, False),
        (
            r"\b(?:at least|minstens|ten minste|vanaf|mindestens|ab|au moins|"
            r"a partir de|al menos)\b",
            1,
            False,
        ),
        (r"\b(?:at most|hoogstens|hochstens|au plus|maximum|max)\b", -1, False),
        (rf"<|\blt\b(?= ?#)|\b(?:bis )?(?:{_LESS}){_THAN}\b|未満$", -1, True),
        (rf">|\bgt\b(?= ?#)|\b(?:{_MORE}){_THAN}\b", 1, True),
        (r"\b(?:up to|upto|tot en met|t/m|tot|bis zu|bis|jusqu'a|hasta)\b(?=[^#]*#)", -1, False),
    ]
]
_RANGE = re.compile(
    rf"-|\.\.+|~|<=?|\b(?:to|up|through|thru|until|but|tot|t/m|bis|a|al|hasta|{_JOIN}|{_LESS})\b"
)
_FILLERS = re.compile(
    rf"\b(?:from|between|van|tussen|met|von|zwischen|zu|de|entre|desde|than|dan|als|que|aged?|ages|"
    rf"old|of|x|including|{_JOIN})\b"
)
_LOWER_BOUND = re.compile(rf"\b(?:{_MORE}|at least|ab|vanaf)\b|>=?")
"""What may stand before the first number of a range."""
_WORD = re.compile(rf"[^\W\d_]+|[^\w\s#.,:;()\[\]'\"/%°*=~{CURRENCY}-]")
"""A word, or a symbol that could change a label's meaning."""
_MULTIPLES = {"thousand": 1e3, "mil": 1e3, "million": 1e6, "mln": 1e6, "mio": 1e6}
_MULTIPLES |= {"billion": 1e9, "bn": 1e9}
_ABBREVIATED_MULTIPLES = {"k": 1e3, "m": 1e6, "b": 1e9}
_BRACKETS = re.compile(r"([^\d\[\]()]*)[\[(\]]\s*(\S.*?)\s*[\])\[]\s*[^\d\s]*")
_INFINITY = re.compile(r"(?i)\binf(?:inity)?\b|∞")
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MONTHS += "|ene|fev|mrt|avr|abr|mei|mai|jui|ago|aou|okt|dez|dic"
_DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(?:[ t]\d\d?:\d\d.*)?|\d\d?/\d\d?|"
    rf"\d\d?\.?[- ]?(?:{_MONTHS})[a-z]?\.?(?:[- ]\d+)?|(?:{_MONTHS})[a-z]?\.?[- ]\d+"
)


class Label(NamedTuple):
    """A single value has equal edges."""

    lower: float
    upper: float
    is_strict: bool = False
    """Whether an open class leaves out its own number, as "under 5" does."""
    words: frozenset[str] = frozenset()
    """Those that the grammar does not explain, such as units."""
    has_prefix: bool = False
    """Whether it is one number after such words, as the names "Group 3" and "Total 2023" are."""


def format_cell(cell: Any) -> str:
    """Arrow holds a pandas interval as a struct."""
    if isinstance(cell, dict) and {"left", "right"} <= cell.keys():
        return f"({cell['left']}; {cell['right']}]"
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(_simplify(text))) and not re.fullmatch(r"\d{1,3}(\.\d{3})+", text)


def find_numerals(text: str) -> list[str]:
    return [part for piece in _split_ends(_simplify(text)) for part in re.findall(NUMERAL, piece)]


def is_class_label(text: str) -> bool:
    return parse_label_loosely(text) is not None


@lru_cache(maxsize=4096)
def parse_label_loosely(text: str) -> Label | None:
    """For telling labels from names and sentences, before a table's decimal mark is known."""
    label = parse_label(text, NumberFormat(".")) or parse_label(text, NumberFormat(","))
    return label if label and not label.has_prefix and len(label.words) <= MAX_EXTRA_WORDS else None


def uses_abbreviated_multiples(texts: list[str]) -> bool:
    """Whether K, M and B after a number are multiples in these labels, and not units."""
    labels = [text for text in texts if re.search(r"\d", text)]
    suffixes = [set(re.findall(r"\d ?([KMB])\b", text)) for text in labels]
    is_mixed = len(set().union(*suffixes)) > 1 or ({"K"} in suffixes and not all(suffixes))
    return is_mixed or any(re.search(rf"[{CURRENCY}]|\dk\b", text) for text in labels)


def parse_label(
    text: str, number_format: NumberFormat, has_multiples: bool = False
) -> Label | None:
    """None if it is not a class of numbers.

    Args:
        has_multiples: From `uses_abbreviated_multiples`.
    """
    simple = _simplify(text)
    if len(text) > MAX_LABEL_LENGTH or "#" in simple or is_date(text):
        return None
    simple = _INFINITY.sub("1e999", " to ".join(_split_ends(simple)))
    if number_format.decimal_mark is None and re.search("[$£]", simple):
        number_format = NumberFormat(".")
    parsed = [number_format.parse_numeral(numeral) for numeral in re.findall(NUMERAL, simple)]
    if invalid := [value for value in parsed if isinstance(value, InvalidCell)]:
        raise InputError(f"the class '{text}' has {invalid[0].cause}")
    values = [value for value in parsed if isinstance(value, float)]
    if len(values) not in (1, 2) or len(values) < len(parsed):
        return None
    parts = [re.sub(f"[{CURRENCY}]", "", part) for part in re.split(NUMERAL, simple)]
    _apply_multiples(values, parts, has_multiples or bool(re.search(rf"[{CURRENCY}]|\dk\b", text)))
    for i, part in enumerate(parts[:-1]):
        if part.endswith("+") and (i == 0 or _RANGE.search(part[:-1])):
            parts[i] = part[:-1]
        # A dash before the second number is its sign only if something else separates the two.
        elif part.endswith("-") and (i == 0 or _RANGE.search(part[:-1])):
            values[i], parts[i] = -values[i], part[:-1]

    if len(values) == 2:
        if not _RANGE.search(parts[1]):
            return None
        rest = _LOWER_BOUND.sub(" ", parts[0]), _RANGE.sub(" ", parts[1]), parts[2]
        return Label(values[0], values[1], False, _find_words(" ".join(rest)))
    shape = "#".join(parts)
    for pattern, side, is_strict in _OPEN_ENDS:
        if pattern.search(shape):
            edges = (-np.inf, values[0]) if side < 0 else (values[0], np.inf)
            return Label(*edges, is_strict, _find_words(pattern.sub(" ", shape)))
    return Label(values[0], values[0], False, _find_words(shape), bool(_find_words(parts[0])))


def _simplify(text: str) -> str:
    """In lower case, without accents, and with ASCII signs."""
    text = re.sub("[²³]", "", text[: MAX_LABEL_LENGTH + 1]).translate(TO_ASCII).casefold()
    text = text.replace("≤", "<=").replace("≥", ">=").replace("\u2019", "'").replace("_", " ")
    text = text.replace("\u301c", "~").replace("\u2026", "...")
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"(?<=m)[23]\b", "", " ".join("".join(letters).split()))


def _split_ends(text: str) -> list[str]:
    """In brackets, a comma separates the two ends, and must not be taken for part of a number.

    Words before the brackets name the class that is inside them.
    """
    if (match := _BRACKETS.fullmatch(text)) and re.search(r"\d", match[2]):
        for separator in (";", ", ", ":", ","):
            if len(ends := match[2].split(separator)) == 2 and not (
                match[1] and "-" in ends[0][1:]
            ):
                return ends
        return [match[2]]
    return [text]


def _apply_multiples(values: list[float], parts: list[str], has_abbreviations: bool) -> None:
    """For "10k" and "2 million". In "10-20k" the multiple is of both."""
    multiples, factors = _MULTIPLES | (_ABBREVIATED_MULTIPLES if has_abbreviations else {}), []
    for i, part in enumerate(parts[1:], 1):
        match = re.match(rf" ?({'|'.join(multiples)})\b", part)
        factors.append(multiples[match[1]] if match else 1)
        parts[i] = part[match.end() :] if match else part
    if factors[0] == 1 and values[0] <= values[-1]:
        factors[0] = factors[-1]
    values[:] = [value * factor for value, factor in zip(values, factors, strict=True)]


def _find_words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(_FILLERS.sub(" ", text)))
