"""The words in a column's labels that the grammar does not explain, which must be their unit."""

import re
from collections import Counter

from jaxmix.readers.labels import Label

_STEMS = {
    "s": "s|secs?|sec[ou]nd.*|se[kg]und.*",
    "min": "mins?|minu+t.*",
    "h": "h|hrs?|hours?|uur|uren|std|stunden?|heures?|horas?",
    "day": "days?|dag(en)?|tagen?|tag|jours?|dias?",
    "week": "wks?|we+k(s|en)?|wochen?|semaines?|semanas?",
    "month": "months?|maand(en)?|monate?n?|mois|mes(es)?",
    "year": "yrs?|years?|jaar|jaren|jarigen?|jahre?n?|jahrige[nr]?|ans?|anos?",
    "t": "t|tonnes?|tons?",
    "lb": "lbs?|pounds?",
    "person": "persons?|people|personen|persoon|personnes?|personas?",
    "child": "child|children|kind|kinder(en)?",
}
_MEASURES = [
    {"s", "min", "h", "day", "week", "month", "year"},
    {"mg", "g", "kg", "t", "oz", "lb"},
    {"nm", "μm", "um", "mm", "cm", "m", "km", "ft", "miles", "ha"},
    {"ml", "cl", "l"},
]
_KNOWN_UNITS = set(_STEMS).union(*_MEASURES, ["c", "f", "eur", "euro", "usd", "dollar", "percent"])


def find_conflicting_units(labels: list[Label]) -> tuple[str, str] | None:
    """Two units of one measure, as g and kg are, unless every class has both, as in mg/kg."""
    kinds = set(map(_get_stems, labels))
    for measure in _MEASURES:
        used = sorted({stem for kind in kinds for stem in kind} & measure)
        if len(used) > 1 and not all(kind >= set(used) for kind in kinds if kind & measure):
            return used[0], used[1]
    return None


def find_unexplained_words(labels: list[Label]) -> list[str | None]:
    """For each of a column's distinct labels, a word that might change its meaning, if it has one.

    A word is harmless if it is a known unit, if most labels have it, or if a range and another
    label both have it. One in an unknown language for "and over" is none of those.
    """
    counts = Counter(stem for label in labels for stem in _get_stems(label))
    in_ranges = {
        s
        for label in labels
        if 0 < label.upper - label.lower < float("inf")
        for s in _get_stems(label)
    }
    shared = {s for s, n in counts.items() if 2 * n > len(labels) or (n > 1 and s in in_ranges)}

    def find_word(label: Label) -> str | None:
        allowed = shared if label.has_prefix else shared | _KNOWN_UNITS
        return min((word for word in label.words if _get_stem(word) not in allowed), default=None)

    return list(map(find_word, labels))


def _get_stems(label: Label) -> frozenset[str]:
    return frozenset(map(_get_stem, label.words))


def _get_stem(word: str) -> str:
    """The same for a singular and its plural."""
    if stem := next((s for s, pattern in _STEMS.items() if re.fullmatch(pattern, word)), None):
        return stem
    return word if word in _KNOWN_UNITS else re.sub(r"(?<=\w\w\w)(e?s|en|e)$", "", word)
