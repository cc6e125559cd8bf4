"""Decodes some of Arrow's layouts into plain arrays.

pyarrow and pandas cannot select rows from views or run-end encoding. A dictionary of dates or
durations only compresses them, and is no category.
"""

import re
from typing import Any

_ENCODED = re.compile(
    r"run_end_encoded|(dictionary<values=)?(string|binary)_view"
    r"|dictionary<values=(time|date|duration)"
)


def with_plain_arrow_types(X: Any) -> Any:
    """A table or a series with those columns as plain arrays. Anything else stays as it is."""
    if hasattr(X, "column_names"):
        import pyarrow as pa  # type: ignore[import-untyped]

        if type(X) is pa.Table and not any(map(_is_encoded, X.schema.types)):
            return X
        return pa.table(list(map(_plain_column, X.columns)), X.column_names)
    if hasattr(X, "iloc") and X.ndim == 1:
        if _is_encoded(getattr(X.dtype, "pyarrow_dtype", None)):
            return with_plain_arrow_types(X.to_frame()).iloc[:, 0]
    elif hasattr(X, "iloc"):
        for place, dtype in enumerate(X.dtypes.tolist()):
            if _is_encoded(getattr(dtype, "pyarrow_dtype", None)):
                import pandas as pd
                import pyarrow as pa

                column, X = _plain_column(pa.array(X.iloc[:, place].array)), X.copy(deep=False)
                X.isetitem(place, pd.arrays.ArrowExtensionArray(column))
    return X


def _plain_column(column: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc  # type: ignore[import-untyped]

    kind = column.type
    if not _is_encoded(kind):
        return column
    if pa.types.is_run_end_encoded(kind):
        return _plain_column(pc.run_end_decode(column))
    is_dictionary = pa.types.is_dictionary(kind)
    if is_dictionary and pa.types.is_temporal(kind.value_type):
        return column.cast(kind.value_type)
    plain = pa.large_binary() if "binary" in str(kind) else pa.large_string()
    return column.cast(pa.dictionary(kind.index_type, plain) if is_dictionary else plain)


def _is_encoded(kind: Any) -> bool:
    return kind is not None and _ENCODED.match(str(kind)) is not None
