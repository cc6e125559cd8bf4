"""An estimator's state in a pickle: plain values, which name no private part of the package."""

from typing import Any

from .. import _mixcobra
from .._bridge.plugins import Components, CustomNormalizer, Plugins
from .._convert import ConvertedPool
from .._data import Layout, Task
from .._pool import Folds, Pool
from . import pickle_v1
from .attributes import Fitted
from .plain_frames import pack, pack_labels, unpack, unpack_labels
from .search import Search

#: Raising this needs new fixtures in the tests. Format 3 only adds forms of packed tables to 2.
FORMAT = 3
_TABLES = ("X_k_", "X_l_")


def state_of(attributes: dict[str, Any]) -> dict[str, Any]:
    attributes = {
        name: pack(value) if name in _TABLES else value for name, value in attributes.items()
    }
    fitted: Fitted | None = attributes.pop("_fitted", None)
    plain = fitted and {
        "model": fitted.model.encode(),
        "layout": dict(vars(fitted.layout)),
        "folds": dict(vars(fitted.folds)),
        "searches": [dict(vars(search)) for search in fitted.searches],
        "index": pack_labels(fitted.index),
        "normalizers": fitted.plugins.normalizer and fitted.plugins.normalizer.fitted,
    }
    return {"format": FORMAT, "attributes": attributes, "fitted": plain}


def attributes_of(state: dict[str, Any], task: Task) -> dict[str, Any]:
    if state["format"] > FORMAT:
        raise ValueError(
            f"pickle format {state['format']} is newer than {FORMAT}: upgrade mixcobra"
        )
    attributes = {
        name: unpack(value) if name in _TABLES else value
        for name, value in state["attributes"].items()
    }
    plain = state["fitted"]
    if plain is None:
        return attributes
    classes = attributes.get("classes_")
    normalizers = pickle_v1.normalizers(plain) if state["format"] == 1 else plain["normalizers"]
    parts = {role: attributes[f"{role}_"] for role in ("distance", "kernel", "aggregator", "loss")}
    plugins = Plugins(Components(**parts, classes=classes))
    if normalizers is not None:
        plugins.normalizer = CustomNormalizer(None, normalizers)
    if state["format"] == 1:
        model, plain = pickle_v1.migrate(attributes, plain, plugins, task)
    else:
        model = _mixcobra.Model(plain["model"], plugins)
    layout, searches = plain["layout"], [Search(**search) for search in plain["searches"]]
    if layout["kind"] == "chances":  # Its name up to format 2.
        layout = layout | {"kind": "binary_probability"}
    layout = Layout(**layout)
    pool = Pool(dict(attributes["named_estimators_"]), layout, classes)
    columns = model.describe()["columns"]
    fitted = Fitted(
        model,
        layout,
        columns,
        classes,
        unpack_labels(plain["index"]),
        pool,
        Folds(**plain["folds"]),
        searches,
        plugins,
        ConvertedPool(pool, columns, attributes["X_l_"]),
    )
    return attributes | {"_fitted": fitted}
