"""Python's values and tables as the JSON that the extension module takes. No table library is imported."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

from ._errors import InputError, UsageError

Keywords: TypeAlias = list[tuple[str, str | list[str]]]


def is_many(value: object) -> bool:
    """Whether it holds items, as a list, an array or a column does."""
    is_scalar = isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar


def plain(value: Any) -> Any:
    """What JSON has for a value of NumPy, pandas, PyTorch or the standard library."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, UUID):
        return str(value)
    for method in ("tolist", "to_list", "to_pylist", "as_py", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    if is_many(value):
        return list(value)
    raise TypeError(f"a value of the type {type(value).__name__} cannot be read")


encode = json.JSONEncoder(allow_nan=False, default=plain).encode


def without_nan(value: Any) -> Any:
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {key: without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_nan(item) for item in value]
    return without_nan(plain(value))


def encode_row(row: Any) -> str:
    """NaN is a gap, as in pandas."""
    try:
        return encode(row)
    except ValueError:
        return encode(without_nan(row))


def encode_rows(name: str, rows: Iterable[Any]) -> list[str]:
    encoded = []
    for index, row in enumerate(rows):
        try:
            encoded.append(encode_row(row))
        except (TypeError, ValueError, RecursionError) as cause:
            raise InputError(f"{name}, row {index + 1} (index {index}): {cause}", name, index) from None
    return encoded


def rows_of_frame(table: Any) -> Iterable[Any] | None:
    """The rows of a table of pandas, Polars, Arrow or Hugging Face. None for anything else."""
    kinds = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(table).__mro__}
    if "pandas.DataFrame" in kinds:
        if not table.columns.is_unique:
            raise UsageError(f"a table has two columns `{table.columns[table.columns.duplicated()][0]}`")
        named = [name for name in table.index.names if name is not None and name not in table.columns]
        return (table.reset_index(named) if named else table).to_dict("records")
    if kinds & {"polars.DataFrame", "polars.LazyFrame"}:
        return table.lazy().collect().iter_rows(named=True)
    if kinds & {"pyarrow.Table", "pyarrow.RecordBatch"}:
        return table.to_pylist()
    if kinds & {"datasets.DatasetDict", "datasets.IterableDatasetDict"}:
        raise UsageError(f"choose one of the data set's splits: {', '.join(table)}")
    return table if kinds & {"datasets.Dataset", "datasets.IterableDataset"} else None


def as_table(value: Any) -> Any:
    """A dict of equally long lists as its rows. Anything else stays as it is."""
    if type(value) is dict and value and all(isinstance(column, list) for column in value.values()):
        if len(set(map(len, value.values()))) == 1:
            value = [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    return value


def keyword(name: str, value: Any) -> Keywords:
    """A list may hold plain values, or the rows of one table, or several tables and paths."""
    rows = rows_of_frame(value)
    if rows is None and is_many(value):
        value = list(value)
        if value and isinstance(value[0], Mapping) and rows_of_frame(value[0]) is None:
            rows = value
        elif not all(isinstance(item, str | int | float | os.PathLike) for item in value):
            return [part for item in value for part in keyword(name, item)]
    if rows is not None:
        return [(name, encode_rows(name, rows))]
    try:
        return [(name, encode(value))]
    except (TypeError, ValueError) as cause:
        raise UsageError(f"`{name}`: {cause}") from None


def keywords(flags: Mapping[str, Any]) -> Keywords:
    flags = dict(flags)
    if isinstance(flags.get("cache"), bool):
        flags.setdefault("no_cache", not flags.pop("cache"))
    if isinstance(criteria := flags.get("criteria"), Mapping):
        flags["criteria"] = {
            name: {"question": it} if isinstance(it, str) else it for name, it in criteria.items()
        }
    return [part for name, value in flags.items() for part in keyword(name, value)]
