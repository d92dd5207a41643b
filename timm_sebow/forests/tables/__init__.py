"""Forests for tables, as a scikit-learn estimator and as `sebow forest`."""
