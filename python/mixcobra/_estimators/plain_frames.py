"""pandas frames as dictionaries of arrays, since skops and MLflow cannot store pandas' objects."""

from typing import Any

import numpy as np

_TAG = "pandas frame"


def pack(table: Any) -> Any:
    """Anything but a plain pandas frame stays as it is."""
    if not hasattr(table, "iloc") or not type(table).__module__.startswith("pandas"):
        return table
    axes = [
        [(name, _pack(axis.get_level_values(level))) for level, name in enumerate(axis.names)]
        for axis in table.axes
    ]
    return {_TAG: [_pack(column) for _, column in table.items()], "axes": axes}


def unpack(packed: Any) -> Any:
    if not isinstance(packed, dict):
        return packed
    import pandas as pd

    frame = pd.DataFrame(dict(enumerate(map(_unpack, packed[_TAG]))))
    axes = [
        [pd.Index(_unpack(values), name=name) for name, values in levels]
        for levels in packed["axes"]
    ]
    frame.index, frame.columns = (
        parts[0] if len(parts) == 1 else pd.MultiIndex.from_arrays(parts) for parts in axes
    )
    return frame


def pack_labels(labels: Any) -> Any:
    """An array of labels, which may hold pandas' timestamps or periods."""
    if len(labels) == 0 or not type(labels[0]).__module__.startswith("pandas"):
        return labels
    import pandas as pd

    return _pack(pd.Series(labels).infer_objects())


def unpack_labels(packed: Any) -> Any:
    return np.asarray(_unpack(packed), object) if isinstance(packed, dict) else packed


def _pack(column: Any) -> dict[str, Any]:
    import pandas as pd

    dtype, values = column.dtype, column.array
    if isinstance(dtype, np.dtype):
        return {"values": column.to_numpy()}
    if isinstance(dtype, pd.CategoricalDtype):
        return {"codes": values.codes, "levels": _pack(dtype.categories), "ordered": dtype.ordered}
    if isinstance(dtype, pd.DatetimeTZDtype) and _has_a_name(dtype):
        return {"utc": values.tz_convert(None).to_numpy(), "dtype": str(dtype)}
    if not _has_a_name(dtype):
        return {"values": values}
    codes, distinct = values.factorize()
    return {"codes": codes, "distinct": distinct.tolist(), "dtype": str(dtype)}


def _has_a_name(dtype: Any) -> bool:
    from pandas.api.types import pandas_dtype

    try:
        return bool(pandas_dtype(str(dtype)) == dtype)
    except (TypeError, NotImplementedError):
        return False


def _unpack(packed: dict[str, Any]) -> Any:
    import pandas as pd

    if "values" in packed:
        return pd.Series(packed["values"], dtype=packed["values"].dtype)
    if "levels" in packed:
        return pd.Categorical.from_codes(
            packed["codes"], pd.Index(_unpack(packed["levels"])), packed["ordered"]
        )
    if "utc" in packed:
        return pd.DatetimeIndex(packed["utc"], tz="UTC").astype(packed["dtype"])
    return pd.array(packed["distinct"], packed["dtype"]).take(packed["codes"], allow_fill=True)
