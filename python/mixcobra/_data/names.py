"""Finds known labels, such as classes, outputs or models, in the names of columns."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._mixcobra import Column
from .arrays import Indices
from .cells import as_text


class Match(NamedTuple):
    """One way to read each name as a label and a remainder: "forest_yes" as "yes" and "forest"."""

    #: The position of each name's label.
    codes: Indices
    remainders: list[str]


def find_labels(names: list[Any], labels: list[str]) -> Indices:
    """The position of each name among the labels, or -1. Spellings match as a category's do."""
    codes = Column("", "category", labels).numbers([as_text(name) for name in names])
    return codes.clip(min=-1).astype(np.intp)


def matches(names: list[Any], labels: list[str]) -> Iterator[Match]:
    """Each way to find a label in every name: as a level of a MultiIndex, whole, or as a word."""
    if all(isinstance(name, tuple) and len(name) == len(names[0]) for name in names):
        for level in reversed(range(len(names[0]))):
            codes = find_labels([name[level] for name in names], labels)
            if codes.min() >= 0:
                rest = (name[:level] + name[level + 1 :] for name in names)
                yield Match(codes, ["_".join(map(as_text, words)) for words in rest])
        return
    if (codes := find_labels(names, labels)).min() >= 0:
        yield Match(codes, [""] * len(names))
        return
    words = sorted(filter(None, labels), key=len, reverse=True)
    pattern = re.compile("|".join(map(_as_word, words)), re.IGNORECASE)
    found = [list(pattern.finditer(as_text(name))) for name in names]
    for end in (-1, 0) if all(found) else ():
        hits = [match[end] for match in found]
        if (codes := find_labels([hit[0] for hit in hits], labels)).min() >= 0:
            rest_texts = (hit.string[: hit.start()] + hit.string[hit.end() :] for hit in hits)
            yield Match(codes, [text.strip(" _.:-") for text in rest_texts])


def order_by_name(names: list[Any], labels: list[str]) -> Indices | None:
    """The position of each label among the names, if these are the labels with one common affix."""
    for codes, remainders in matches(names, labels) if len(names) == len(labels) else ():
        if len(set(codes)) == len(labels) and len(set(remainders)) == 1:
            return np.argsort(codes)
    return _order_by_letters(list(map(_letters, names)), list(map(_letters, labels)))


def _order_by_letters(names: list[str], labels: list[str]) -> Indices | None:
    """The same without word boundaries, so that "probVeryHigh" names the label "very high"."""
    if not (len(names) == len(set(labels)) == len(labels) > 1 and all(labels)):
        return None
    places = {name: place for place, name in enumerate(names)}
    for name in names:
        for hit in re.finditer(f"(?={re.escape(labels[0])})", name):
            prefix, suffix = name[: hit.start()], name[hit.start() + len(labels[0]) :]
            if all(prefix + label + suffix in places for label in labels):
                return np.array([places[prefix + label + suffix] for label in labels])
    return None


def _letters(name: Any) -> str:
    """Its letters in lower case, its digits, and its minus signs."""
    return re.sub(r"(?!-\d)[\W_]", "", as_text(name).casefold())


def agree_in_place(names: list[Any], labels: list[str]) -> bool:
    """Whether each name that is a label stands at that label's position."""
    codes = find_labels(names, labels)
    return bool(((codes < 0) | (codes == np.arange(len(names)))).all())


def are_positions(names: list[Any]) -> bool:
    """Whether these are pandas' default names, which say nothing."""
    return [str(name) for name in names] == [str(place) for place in range(len(names))]


def _as_word(label: str) -> str:
    neighbor = r"\d" if label.isdigit() else r"[^\W_]"
    return f"(?<!{neighbor}){re.escape(label)}(?!{neighbor})"
