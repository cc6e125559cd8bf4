"""Frames and labels as plain arrays, since skops and MLflow cannot store the objects of pandas."""

from typing import Any

import numpy as np

_TAG = "pandas frame"
#: What an array of objects may hold and still be stored as it is.
_PLAIN = {str, bytes, int, float, bool, type(None)}


def pack(table: Any) -> Any:
    """A pandas frame or an array of objects. Anything else stays as it is."""
    if isinstance(table, np.ndarray):
        return pack_labels(table)
    if not hasattr(table, "iloc") or not type(table).__module__.startswith("pandas"):
        return table
    axes = [
        [(name, _pack(axis.get_level_values(level))) for level, name in enumerate(axis.names)]
        for axis in table.axes
    ]
    return {_TAG: [_pack(column) for _, column in table.items()], "axes": axes}


def unpack(packed: Any) -> Any:
    if not isinstance(packed, dict) or _TAG not in packed:
        return unpack_labels(packed)
    import pandas as pd

    frame = pd.DataFrame(dict(enumerate(map(_unpack, packed[_TAG]))))
    axes = [[_index(values, name) for name, values in levels] for levels in packed["axes"]]
    frame.index, frame.columns = (
        parts[0] if len(parts) == 1 else pd.MultiIndex.from_arrays(parts) for parts in axes
    )
    return frame


def pack_labels(labels: Any) -> Any:
    """An array that may hold tuples, or pandas' timestamps, periods and intervals."""
    if labels.dtype != object or set(map(type, labels.flat)) <= _PLAIN:
        return labels
    flat = labels.ravel()
    places: dict[Any, list[int]] = {}
    for place, label in enumerate(flat):
        places.setdefault(_family(label), []).append(place)
    groups = [(np.array(columns), _pack_alike(flat[columns])) for columns in places.values()]
    return {"shape": labels.shape, "groups": groups}


def unpack_labels(packed: Any) -> Any:
    return np.asarray(_unpack(packed), object) if isinstance(packed, dict) else packed


def _family(label: Any) -> tuple[Any, ...]:
    """Labels of one family fit in one typed column."""
    traits = [getattr(label, name, None) for name in ("unit", "freqstr", "closed")]
    length = len(label) if type(label) is tuple else None
    return type(label), length, str(getattr(label, "tzinfo", None)), *map(str, traits)


def _pack_alike(labels: Any) -> dict[str, Any]:
    import pandas as pd

    first = labels[0]
    if type(first) is tuple and first:
        fields = (np.fromiter(field, object, len(labels)) for field in zip(*labels, strict=True))
        return {"fields": [pack_labels(field) for field in fields]}
    if first is pd.NA or first is pd.NaT:
        return {"missing": "NA" if first is pd.NA else "NaT"}
    if isinstance(first, pd.Timestamp | pd.Timedelta | pd.Period | pd.Interval):
        return {"scalars": _pack(pd.Index(list(labels)))}
    return {"values": labels}


def _pack(column: Any) -> dict[str, Any]:
    import pandas as pd

    dtype, values = column.dtype, column.array
    if isinstance(dtype, np.dtype):
        plain = pack_labels(column.to_numpy())
        return plain if isinstance(plain, dict) else {"values": plain}
    if isinstance(dtype, pd.CategoricalDtype):
        return {"codes": values.codes, "levels": _pack(dtype.categories), "ordered": dtype.ordered}
    if isinstance(dtype, pd.ArrowDtype):
        import pyarrow as pa  # type: ignore[import-untyped, unused-ignore]

        table, sink = pa.table([pa.array(values)], ["values"]), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return {"arrow": np.frombuffer(sink.getvalue().to_pybytes(), np.uint8)}
    if isinstance(dtype, pd.PeriodDtype):
        return {"ordinals": values.asi8, "freq": values.freqstr}
    if isinstance(dtype, pd.IntervalDtype):
        return {"left": _pack(values.left), "right": _pack(values.right), "closed": values.closed}
    if isinstance(dtype, pd.SparseDtype):
        return {"dense": values.to_dense(), "fill": dtype.fill_value}
    if not _has_a_name(dtype):
        return {"values": values}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"utc": values.tz_convert(None).to_numpy(), "dtype": str(dtype)}
    codes, distinct = values.factorize()
    return {"codes": codes, "distinct": distinct.tolist(), "dtype": str(dtype)}


def _has_a_name(dtype: Any) -> bool:
    from pandas.api.types import pandas_dtype

    try:
        return bool(pandas_dtype(str(dtype)) == dtype)
    except TypeError, NotImplementedError:
        return False


def _index(packed: dict[str, Any], name: Any = None) -> Any:
    import pandas as pd

    values = _unpack(packed)
    return pd.Index(values, values.dtype, name=name, tupleize_cols=False)


def _unpack(packed: dict[str, Any]) -> Any:
    import pandas as pd

    if "groups" in packed:
        labels = np.empty(packed["shape"], object)
        for places, group in packed["groups"]:
            labels.reshape(-1)[places] = _unpack_alike(group)
        return pd.Series(labels, dtype=object) if labels.ndim == 1 else labels
    if "values" in packed:
        return pd.Series(packed["values"], dtype=packed["values"].dtype)
    if "levels" in packed:
        levels = _index(packed["levels"])
        return pd.Categorical.from_codes(packed["codes"], levels, packed["ordered"])
    if "arrow" in packed:
        import pyarrow as pa

        table = pa.ipc.open_stream(packed["arrow"].tobytes()).read_all()
        return pd.arrays.ArrowExtensionArray(table[0])
    if "ordinals" in packed:
        return pd.arrays.PeriodArray(packed["ordinals"], pd.PeriodDtype(packed["freq"]))
    if "left" in packed:
        ends = _index(packed["left"]), _index(packed["right"])
        return pd.arrays.IntervalArray.from_arrays(*ends, packed["closed"])
    if "dense" in packed:
        return pd.arrays.SparseArray(packed["dense"], fill_value=packed["fill"])
    if "utc" in packed:
        return pd.DatetimeIndex(packed["utc"], tz="UTC").astype(packed["dtype"])
    return pd.array(packed["distinct"], packed["dtype"]).take(packed["codes"], allow_fill=True)


def _unpack_alike(packed: dict[str, Any]) -> Any:
    import pandas as pd

    if "fields" in packed:
        return np.fromiter(zip(*map(unpack_labels, packed["fields"]), strict=True), object)
    if "missing" in packed:
        return getattr(pd, packed["missing"])
    return _index(packed["scalars"]).to_numpy(object) if "scalars" in packed else packed["values"]
