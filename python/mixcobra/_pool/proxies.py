"""Stand-ins that declare metadata requests for objects that cannot. They last for one fit."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

from sklearn import config_context
from sklearn.base import clone
from sklearn.utils.metadata_routing import MetadataRequest

from ..core._component import accepted


class Proxy:
    """Behaves as `target`, and requests the metadata in `names`, by method."""

    def __init__(self, target: Any, names: Mapping[str, Collection[str]]) -> None:
        self._target, self._names = target, names

    def __getattr__(self, name: str) -> Any:
        if name == "_target" or (name.startswith("__") and name != "__sklearn_tags__"):
            raise AttributeError(name)
        return getattr(self._target, name)

    def __sklearn_clone__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = vars(self) | {"_target": clone(self._target, safe=False)}
        return twin

    def __repr__(self) -> str:
        return repr(self._target)

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner=type(self._target).__name__)
        for method, names in self._names.items():
            for name in names:
                getattr(request, method).add_request(param=name, alias=True)
        return request


class ScorerProxy(Proxy):
    """A plain `function(estimator, X, y)`."""

    def __call__(self, estimator: Any, *args: Any, **params: Any) -> Any:
        with config_context(enable_metadata_routing=False):
            return self._target(unwrapped(estimator), *args, **params)


class CandidateProxy(Proxy):
    """The estimator of a search. Each candidate gets the fit parameters that it takes.

    A grid may swap in a step that takes other parameters, or none. The search would catch that
    candidate's error, and rank it last.
    """

    def __init__(self, target: Any, names: Collection[str], fit: Callable[..., Any]) -> None:
        super().__init__(target, {"fit": list(names), "score": {"sample_weight"} & {*names}})
        self._fit = fit

    def set_params(self, **params: Any) -> Self:
        self._target.set_params(**params)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        self._fit(self._target, X, y, params | weights)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        score = self._target.score
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        # A search's own score takes keywords only through routing.
        taken = {} if hasattr(self._target, "error_score") else accepted(score, weights)
        with config_context(enable_metadata_routing=False):
            return score(X, y, **taken)


def unwrapped(value: Any) -> Any:
    return value._target if isinstance(value, Proxy) else value
