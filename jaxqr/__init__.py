"""Bayesian quantile regression in JAX."""

__version__ = "0.1.0"
