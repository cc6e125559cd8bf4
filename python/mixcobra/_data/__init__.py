"""Users' tables, labels, predictions and settings, read into arrays."""
