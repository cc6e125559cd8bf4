"""Users' tables, labels, predictions and settings, read into arrays."""

from .columns import describe_columns, read_columns
from .encoder import TableEncoder
from .predictions import Layout, order_outputs, read_predictions
from .sample import Sample, as_labels, as_values, as_weights
from .tables import Table, as_table, check_features, require_aligned, take
from .training import Task, Training, read_training

__all__ = [
    "Layout",
    "Sample",
    "Table",
    "TableEncoder",
    "Task",
    "Training",
    "as_labels",
    "as_table",
    "as_values",
    "as_weights",
    "check_features",
    "describe_columns",
    "order_outputs",
    "read_columns",
    "read_predictions",
    "read_training",
    "require_aligned",
    "take",
]
