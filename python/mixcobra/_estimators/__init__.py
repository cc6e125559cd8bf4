"""The scikit-learn estimators. A fitted one is its base models plus one model of the crate."""
