"""Fits of one data set from a formula, and their results."""
