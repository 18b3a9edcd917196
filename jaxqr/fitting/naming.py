"""A user's labels, carried from columns and their values to the terms that are made of them."""

import re
from collections.abc import Mapping

Labels = Mapping[str, str] | None

_CATEGORY = re.compile(r"(?:(?:C|factor)\(([^,()]+).*\)|([^\[]+))\[(?:T\.)?(.*)\]")  # as in C(year)[T.1977] or sex[m]
_CALL = re.compile(r"\w+\(.*\)")


def checked(labels: object) -> Mapping[str, str]:
    """The labels as text, by name."""
    if not isinstance(labels := {} if labels is None else labels, Mapping):
        raise TypeError(f"labels must map names to text, as in {{'educ': 'Schooling'}}, not {type(labels).__name__}")
    return {str(name): str(label) for name, label in labels.items()}


def term(name: str, labels: Labels) -> str:
    """A term's own label, or else one made of its parts' labels. If none of them has one, it keeps its name."""
    if name in (known := checked(labels)) or not known:
        return known.get(name, name)
    parts = _factors(name)
    named = [_factor(part, known) for part in parts]
    return name if named == parts else " × ".join(map(_plain, parts, named))


def setting(name: str, value: object, labels: Labels) -> str:
    """A column at a value, or the user's label for that."""
    known, plain = checked(labels), f"{value:.6g}" if isinstance(value, float) else str(value)
    return known.get(f"{name} = {plain}", f"{known.get(name, name)} = {known.get(plain, plain)}")


def _factors(name: str) -> list[str]:
    """An interaction's parts. A colon inside brackets belongs to a category or a call."""
    parts, depth = [""], 0
    for sign in name:
        depth += (sign in "([") - (sign in ")]")
        if sign == ":" and depth == 0:
            parts.append("")
        else:
            parts[-1] += sign
    return parts


def _factor(name: str, labels: Mapping[str, str]) -> str:
    if name in labels:
        return labels[name]
    if found := _CATEGORY.fullmatch(name):
        column, values = found[1] or found[2], found[3].split(" - ")
        if all(f"{column} = {value}" in labels for value in values):
            return " − ".join(labels[f"{column} = {value}"] for value in values)
        shown = [labels.get(f"{column} = {value}", labels.get(value, value)) for value in values]
        title = _factor(column, labels)
        return name if (title, shown) == (column, values) else f"{title}: {' − '.join(shown)}"
    if _CALL.fullmatch(name):
        return re.sub(r"(?<![\w.])[^\W\d][\w.]*(?![\w.(=])", lambda word: labels.get(word[0], word[0]), name)
    return name


def _plain(part: str, named: str) -> str:
    """Beside a part that has a label, a category without one is spelt in the same way."""
    found = _CATEGORY.fullmatch(part)
    return f"{found[1] or found[2]}: {found[3]}" if found and named == part else named
