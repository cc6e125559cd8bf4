"""What a fit leaves behind beside the public attributes, and its form in a pickle."""

from dataclasses import dataclass
from typing import Any

from ._data.arrays import Floats, Labels
from ._pool.folds import Folds
from ._search import Search
from ._spaces import Spaces

#: Raising this needs a migration in `from_plain` and a new fixture in the tests.
PICKLE_FORMAT = 1


@dataclass
class Fitted:
    spaces: Spaces
    folds: Folds
    #: The voters' sample weights, group numbers, and labels in the caller's index.
    weights: Floats | None
    groups: Labels | None
    index: Labels
    #: The name of each model, and whether those are the columns of a given frame.
    model_names: list[str]
    named_columns: bool
    search: Search

    def to_plain(self) -> dict[str, Any]:
        """Dictionaries only, so that a pickle names no private class."""
        return vars(self) | {name: dict(vars(getattr(self, name))) for name in _PARTS}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Fitted":
        return cls(**plain | {name: kind(**plain[name]) for name, kind in _PARTS.items()})


_PARTS: dict[str, Any] = {"spaces": Spaces, "folds": Folds, "search": Search}
