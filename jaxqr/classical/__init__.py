"""Exact classical fits, batched over lanes: quantile regression, its lasso, and the least-squares lasso."""
