"""Writes linked trees as the crate's `Trees` step, which has them in level order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data.arrays import Floats, Indices
from .chain import Chain


class Tree(NamedTuple):
    """Arrays by node. The root is node 0, and a leaf's children are -1."""

    left: Indices
    right: Indices
    column: Indices
    #: A greater value goes right.
    threshold: Floats
    gap_goes_right: NDArray[np.bool_]
    #: Nodes by values.
    values: Floats
    #: For each node that splits on categories, those that go right.
    categories: dict[int, Indices]


def add_forest(chain: Chain, trees: Sequence[Tree], first_outputs: Indices, outputs: int) -> None:
    """Appends the sum of the trees. Each adds its values to the outputs from its first on."""
    sizes = [len(tree.left) for tree in trees]
    roots = np.cumsum(sizes) - sizes
    *arrays, _ = zip(*trees, strict=True)
    left, right, column, threshold, gap_goes_right, values = map(np.concatenate, arrays)
    order = _level_order(roots, np.repeat(roots, sizes), left, right)
    # Without gaps, each column needs only one key.
    gap_goes_right &= not chain.has_no_gaps
    is_split = left[order] >= 0
    splits = order[is_split]
    categories = {
        root + node: members
        for root, tree in zip(roots, trees, strict=True)
        for node, members in tree.categories.items()
    }
    on_category = np.isin(splits, list(categories))
    contents = {
        "nodes": np.where(is_split, (1 + 2 * column + gap_goes_right)[order], 0).tolist(),
        "thresholds": threshold[splits[~on_category]].tolist(),
        "categorical": np.unique(column[splits[on_category]]).tolist(),
        "sets": [word for node in splits[on_category] for word in _bit_set(categories[node])],
        "leaves": values[order[~is_split]].ravel().tolist(),
        "leaf_width": values.shape[1],
        "first_outputs": first_outputs.tolist(),
        "outputs": outputs,
    }
    chain.add("Trees", contents, outputs)


def _level_order(roots: Indices, root_of: Indices, left: Indices, right: Indices) -> Indices:
    """Descends all trees together, and then sorts the nodes by tree."""
    levels = [roots]
    while (splits := levels[-1][left[levels[-1]] >= 0]).size:
        levels.append(
            (np.column_stack([left[splits], right[splits]]) + root_of[splits, None]).ravel()
        )
    order = np.concatenate(levels)
    return order[np.argsort(root_of[order], kind="stable")]


def _bit_set(members: Indices) -> list[Any]:
    words = np.zeros(int(members.max(initial=0)) // 32 + 1, np.int64)
    np.bitwise_or.at(words, members // 32, 1 << members % 32)
    return [len(words), *words.tolist()]
