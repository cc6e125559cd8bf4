"""Types of libraries that are imported only when used.

At run time they are `Any`, so that `inspect.signature` can evaluate the annotations that name them.
"""

from typing import TYPE_CHECKING, Any

__all__ = ["Axes", "DataFrame", "Series"]

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from pandas import DataFrame

    type Series = pd.Series[float]
else:
    Axes = DataFrame = Series = Any
