"""Forests for tables: the estimator, its files, and the job behind `sebow forest`."""
