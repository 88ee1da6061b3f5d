"""Estimation. Each model family has a subpackage, and the modules here serve all of them."""
