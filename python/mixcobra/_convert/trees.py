"""Trees, forests and boosters.

scikit-learn's trees publish their nodes. The boosters are read through treelite.
"""

import copy
import functools
from typing import Any

import numpy as np

from .chain import Chain, Unsupported, lookup
from .forest import Tree, add_forest
from .registry import convert, from_log_odds, register_both

#: treelite's numbers for a split on categories, and for the comparison "<".
_CATEGORICAL, _LESS_THAN = 2, 2
#: LightGBM reads a value up to this size as 0.
_LIGHTGBM_ZERO = float(np.float32(1e-35))


@register_both(
    "sklearn",
    "DecisionTreeRegressor ExtraTreeRegressor ExtraTreesRegressor RandomForestRegressor",
    "DecisionTreeClassifier ExtraTreeClassifier ExtraTreesClassifier RandomForestClassifier",
)
def _forest(model: Any, chain: Chain, probabilities: bool | None = None) -> None:
    if np.any(getattr(model, "is_categorical_", None)):
        raise Unsupported(f"{type(model).__name__} does not publish its splits on categories")
    chain.require_numbers(gaps=model.__sklearn_tags__().input_tags.allow_nan)
    chain.add("Apply", "Float32")
    trees = [
        Tree(
            tree.children_left,
            tree.children_right,
            tree.feature,
            _float32_below(tree.threshold),
            tree.missing_go_to_left == 0,
            tree.value.reshape(tree.node_count, -1),
            {},
        )
        for tree in (member.tree_ for member in getattr(model, "estimators_", [model]))
    ]
    add_forest(chain, trees, np.zeros(len(trees), np.intp), trees[0].values.shape[1])
    chain.by_column("Divide", len(trees))


def _float32_below(thresholds: Any) -> Any:
    """Each rounded down to float32, which parts float32 inputs alike and takes less room."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


@register_both("sklearn", "GradientBoostingRegressor", "GradientBoostingClassifier")
def _boosting(model: Any, chain: Chain, probabilities: bool | None = None) -> None:
    import treelite

    chain.require_numbers()
    chain.add("Apply", "Float32")
    _booster(treelite.sklearn.import_model(model), chain, probabilities)


@register_both("sklearn", "HistGradientBoostingRegressor", "HistGradientBoostingClassifier")
def _histogram_boosting(model: Any, chain: Chain, probabilities: bool | None = None) -> None:
    import treelite

    if model.is_categorical_ is not None:
        # treelite refuses categories that are text. So the model's own encoder is converted, which
        # puts the categories first, and treelite gets the trees alone.
        encoder, model = model._preprocessor.named_transformers_["encoder"], copy.copy(model)
        model._preprocessor, is_category = None, model.is_categorical_

        def write(columns: Any, step: Any, branch: Chain) -> None:
            branch.select(np.flatnonzero(columns).tolist())
            convert(step, branch)

        parts = (is_category, encoder), (~is_category, None)
        chain.join([functools.partial(write, *part) for part in parts if part[0].any()])
    chain.require_numbers(gaps=True)
    _booster(treelite.sklearn.import_model(model), chain, probabilities)


@register_both("lightgbm", "LGBMRegressor", "LGBMClassifier")
def _lightgbm(model: Any, chain: Chain, probabilities: bool | None = None) -> None:
    import treelite

    booster = model.booster_
    for setting in "linear_tree", "linear_trees", "zero_as_missing":
        if booster.params.get(setting):
            raise Unsupported(f"it has LightGBM's setting {setting}")
    if booster.pandas_categorical:
        columns = [at for at, slot in enumerate(chain.slots) if slot.categorical]
        _number_categories(
            chain, dict(zip(columns, booster.pandas_categorical, strict=True)), np.nan
        )
    chain.require_numbers(gaps=True)
    _booster(treelite.frontend.from_lightgbm(booster), chain, probabilities, _LIGHTGBM_ZERO)


@register_both("xgboost", "XGBRegressor XGBRFRegressor", "XGBClassifier XGBRFClassifier")
def _xgboost(model: Any, chain: Chain, probabilities: bool | None = None) -> None:
    import treelite

    if not np.isnan(model.missing):
        raise Unsupported(f"it reads {model.missing} as a gap")
    booster = model.get_booster()
    imported = treelite.frontend.from_xgboost(
        booster[: model.best_iteration + 1] if hasattr(model, "best_iteration") else booster
    )
    if found := imported.categorical_info:
        _number_categories(chain, {at: found[at]["categories"] for at in found}, None)
    chain.require_numbers(gaps=True)
    chain.add("Apply", "Float32")
    chain.rounding.float32 = True
    _booster(imported, chain, probabilities)


def _number_categories(chain: Chain, categories: dict[int, Any], unseen: float | None) -> None:
    """A level becomes its position in its column's list, and a gap stays one."""
    chain.recode(
        {
            at: lookup(chain.levels(at, [*names, None]), [*range(len(names)), np.nan], unseen)
            for at, names in categories.items()
        }
    )


def _booster(imported: Any, chain: Chain, probabilities: bool | None, zero: float = 0.0) -> None:
    """Appends treelite's model. `probabilities` is None for a regressor."""
    header = imported.get_header_accessor().get_field
    scores, count = header("base_scores"), imported.num_tree
    width = int(header("leaf_vector_shape").prod())
    first_outputs = header("target_id").clip(0) + header("class_id").clip(0)
    trees = [_tree(imported.get_tree_accessor(at).get_field, width, zero) for at in range(count)]
    add_forest(chain, trees, first_outputs, len(scores))
    if header("average_tree_output")[0]:
        chain.by_column("Divide", count * width // len(scores))
    chain.by_column("Add", scores)

    link = header("postprocessor")
    if link in ("sigmoid", "multiclass_ova"):
        chain.by_column("Multiply", header("sigmoid_alpha")[0])
    if probabilities is not None and link in ("sigmoid", "softmax"):
        from_log_odds(chain, probabilities)
    elif link in ("sigmoid", "multiclass_ova"):
        chain.add("Apply", "Logistic")
    elif link == "exponential":
        chain.add("Apply", "Exp")
    elif link != "identity" or probabilities is not None:
        raise Unsupported(f"its objective ends with the function {link}")


def _tree(field: Any, width: int, zero: float) -> Tree:
    """From treelite's arrays. Inputs up to `zero` in size count as 0."""
    left, right, gap_goes_left = field("cleft"), field("cright"), field("default_left") != 0
    threshold = field("threshold")
    is_strict = (field("cmp") == _LESS_THAN) | ((threshold == -zero) & (zero > 0))
    threshold = np.where(
        is_strict, np.nextafter(threshold, threshold.dtype.type(-np.inf)), threshold
    )
    if width == 1:
        values = field("leaf_value")[:, None]
    else:
        starts = np.where(left < 0, field("leaf_vector_begin"), 0).astype(np.intp)
        values = field("leaf_vector")[starts[:, None] + np.arange(width)]
    categories = {}
    if (on_category := field("node_type") == _CATEGORICAL).any():
        listed = field("category_list").astype(np.intp)
        starts, ends = field("category_list_begin"), field("category_list_end")
        categories = {
            at: listed[starts[at] : ends[at]] for at in np.flatnonzero(on_category).tolist()
        }
        # Where the listed categories go left, the children change places.
        swapped = on_category & (field("category_list_right_child") == 0)
        left, right = np.where(swapped, right, left), np.where(swapped, left, right)
        gap_goes_left ^= swapped
    return Tree(left, right, field("split_index"), threshold, ~gap_goes_left, values, categories)
