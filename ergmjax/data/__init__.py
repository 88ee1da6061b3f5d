"""Observed networks: ties, node attributes and dyadic covariates, joined by label."""
