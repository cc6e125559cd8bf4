"""Blending the forecasts of many series: the long table, and the estimator."""
