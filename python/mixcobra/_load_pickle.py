"""Opens a pickle whose trees an earlier scikit-learn wrote.

scikit-learn 1.10 added categorical splits, and cannot unpickle a tree that lacks their fields.
"""

import functools
import pickle
from typing import IO, Any

import numpy as np

#: What a tree or a forest without categorical features holds in scikit-learn 1.10.
_NO_CATEGORIES = dict.fromkeys(
    ["categorical_features", "is_categorical_", "_categorical_encoder", "_categorical_counts"]
)


def load_pickle(file: IO[bytes]) -> Any:
    """`pickle.load`, for estimators whose trees or forests scikit-learn 1.9 or earlier wrote.

    Like any pickle, the file can run code, so open only one that you trust.

    Parameters
    ----------
    file : binary file

    Returns
    -------
    The pickled object. Once pickled again, it needs only `pickle.load`.
    """
    from sklearn.ensemble._forest import BaseForest
    from sklearn.tree import BaseDecisionTree

    unpickler = _Unpickler(file)
    loaded = unpickler.load()
    # The memo lists every object that was read.
    for part in unpickler.memo.copy().values():
        if isinstance(part, BaseDecisionTree | BaseForest):
            part.__dict__ = _NO_CATEGORIES | vars(part)
    return loaded


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_tree = (module, name) == ("sklearn.tree._tree", "Tree")
        return _tree_class() if is_tree else super().find_class(module, name)


@functools.cache
def _tree_class() -> Any:
    from sklearn.tree._tree import NODE_DTYPE, Tree

    class NumericTree(Tree):
        def __new__(cls, features: int, classes: Any, outputs: int, categories: Any = None) -> Any:
            categories = np.full(features, -1, np.intp) if categories is None else categories
            return super().__new__(cls, features, classes, outputs, categories)

        def __setstate__(self, state: dict[str, Any]) -> None:
            nodes = np.zeros(len(state["nodes"]), NODE_DTYPE)
            nodes["split_kind"] = np.where(state["nodes"]["left_child"] < 0, -1, 0)
            for field in state["nodes"].dtype.names:
                nodes[field] = state["nodes"][field]
            super().__setstate__(state | {"nodes": nodes})

    return NumericTree if "split_kind" in NODE_DTYPE.names else Tree
