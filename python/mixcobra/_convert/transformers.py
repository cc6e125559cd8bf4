"""Scalers, imputers and encoders."""

import functools
from typing import Any

import msgpack
import numpy as np

from .._data.columns import are_numbers
from .._mixcobra import parse_numbers
from .chain import Chain, Slot, Unsupported, lookup
from .registry import NUMBERS, convert

#: What a `TableEncoder` gets for a name that it has no level for.
_NO_LEVEL = -2.0


@NUMBERS.register("sklearn", "StandardScaler")
def _standard(scaler: Any, chain: Chain) -> None:
    _scale(chain, scaler.mean_ if scaler.with_mean else None, scaler.scale_)


@NUMBERS.register("sklearn", "RobustScaler")
def _robust(scaler: Any, chain: Chain) -> None:
    _scale(chain, scaler.center_, scaler.scale_)


@NUMBERS.register("sklearn", "MaxAbsScaler")
def _max_abs(scaler: Any, chain: Chain) -> None:
    _scale(chain, None, scaler.scale_)
    if scaler.clip:
        chain.clip(-1, 1)


@NUMBERS.register("sklearn", "MinMaxScaler")
def _min_max(scaler: Any, chain: Chain) -> None:
    chain.require_numbers(gaps=True)
    chain.by_column("Multiply", scaler.scale_)
    chain.by_column("Add", scaler.min_)
    if scaler.clip:
        chain.clip(*scaler.feature_range)


def _scale(chain: Chain, center: Any, spread: Any) -> None:
    chain.require_numbers(gaps=True)
    if center is not None:
        chain.by_column("Add", -center)
    if spread is not None:
        chain.by_column("Divide", spread)


@NUMBERS.register("sklearn", "PCA")
def _principal_components(pca: Any, chain: Chain) -> None:
    chain.require_numbers()
    chain.by_column("Add", -pca.mean_)
    chain.linear(pca.components_)
    if pca.whiten:
        chain.by_column("Divide", np.sqrt(pca.explained_variance_).clip(np.finfo(float).eps))


@NUMBERS.register("sklearn", "SimpleImputer")
def _imputer(imputer: Any, chain: Chain) -> None:
    if imputer.add_indicator or str(imputer.missing_values) not in ("nan", "<NA>"):
        raise Unsupported("its SimpleImputer adds indicators, or has another mark for a gap")
    fills = [chain.levels(at, [fill])[0] for at, fill in enumerate(imputer.statistics_)]
    chain.by_column("Fill", fills)
    # The imputer drops a column that had no values.
    chain.select([at for at, fill in enumerate(fills) if not np.isnan(fill)])
    chain.has_no_gaps = True


@NUMBERS.register("sklearn", "OrdinalEncoder OneHotEncoder")
def _categories(encoder: Any, chain: Chain) -> None:
    one_hot = type(encoder).__name__ == "OneHotEncoder"
    if encoder.min_frequency or encoder.max_categories:
        raise Unsupported(f"its {type(encoder).__name__} merges rare levels")
    lookups, counts = {}, []
    for at, categories in enumerate(encoder.categories_):
        levels, codes = chain.levels(at, categories), np.arange(len(categories), dtype=float)
        if not one_hot:
            codes[np.isnan(levels)] = encoder.encoded_missing_value
        elif encoder.drop_idx_ is not None and (dropped := encoder.drop_idx_[at]) is not None:
            codes = np.where(codes == dropped, -1, codes - (codes > dropped))
        others = -1 if one_hot else encoder.unknown_value
        lookups[at] = lookup(levels, codes, None if encoder.handle_unknown == "error" else others)
        counts.append(int(np.count_nonzero(codes >= 0)))
    chain.recode(lookups)
    if one_hot:
        chain.read([(at, {"Indicators": count}) for at, count in enumerate(counts)], sum(counts))
        chain.has_no_gaps = True


@NUMBERS.register("sklearn", "FunctionTransformer")
def _function(transformer: Any, chain: Chain) -> None:
    # A fitted ColumnTransformer holds one without a function in place of "passthrough".
    if transformer.func is not None:
        raise Unsupported("its FunctionTransformer calls Python")


@NUMBERS.register("sklearn", "ColumnTransformer")
def _by_columns(transformer: Any, chain: Chain) -> None:
    def write(part: Any, columns: Any, branch: Chain) -> None:
        branch.select(_positions(columns, chain.slots))
        convert(part, branch)
        branch.slots = [slot._replace(name=None) for slot in branch.slots]

    if transformer.transformer_weights:
        raise Unsupported("its ColumnTransformer has weights")
    kept = {name for name, span in transformer.output_indices_.items() if span.stop > span.start}
    parts = [(part, columns) for name, part, columns in transformer.transformers_ if name in kept]
    chain.join([functools.partial(write, *pair) for pair in parts])


def _positions(columns: Any, slots: list[Slot]) -> list[int]:
    import pandas as pd

    positions = pd.Series(range(len(slots)), [slot.name for slot in slots])
    given = [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
    by_name = any(isinstance(column, str) for column in given)
    return [int(at) for at in np.ravel((positions.loc if by_name else positions.iloc)[columns])]


@NUMBERS.register("mixcobra", "TableEncoder")
def _table(encoder: Any, chain: Chain) -> None:
    _match_columns(encoder.encoder_.columns, chain)

    def encode(branch: Chain) -> None:
        width = len(encoder.encoder_.sources)
        branch.add("Encode", msgpack.unpackb(encoder.encoder_.fields()), width)
        if encoder.scaling_ is not None:
            center, spread = encoder.scaling_
            _scale(branch, center, np.where(spread > 0, spread, np.inf))
        if encoder.level_means_:
            branch.select(encoder._kept_outputs())

    def look_up(branch: Chain) -> None:
        means = encoder.level_means_
        readings = [(source, lookup(levels, values, 0)) for source, levels, values in means]
        branch.read(readings, sum(values.shape[1] for *_, values in means))

    if encoder.level_means_:
        chain.join([encode, look_up])
    else:
        encode(chain)
    chain.has_no_gaps = True


def _match_columns(columns: list[Any], chain: Chain) -> None:
    """An encoder that learned its own columns from other rows numbers the levels otherwise."""
    lookups = {}
    for at, (column, slot) in enumerate(zip(columns, chain.slots, strict=True)):
        if slot.coded is None and column.kind == "category":
            levels, numbers = parse_numbers(column.levels), np.arange(len(column.levels))
            numerals = np.isfinite(levels)
            lookups[at] = lookup(
                [*levels[numerals], np.nan], [*numbers[numerals], np.nan], _NO_LEVEL
            )
        elif slot.coded is None:
            if not (are_numbers([column]) or column.kind == "code"):
                raise Unsupported(f"it reads the column {column.name} as a {column.kind}")
        elif column.kind not in (slot.coded.kind, "quantity"):
            raise Unsupported(f"it reads the {slot.coded.kind} {slot.name} as a {column.kind}")
        elif column.levels != slot.coded.levels:
            names = list(dict.fromkeys(slot.coded.levels + column.levels))
            levels, numbers = chain.levels(at, [*names, None]), np.r_[column.numbers(names), np.nan]
            lookups[at] = lookup(levels, numbers, _NO_LEVEL)
    if lookups:
        chain.recode(lookups)
