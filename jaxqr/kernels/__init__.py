"""Markov kernels: pure functions of a seed, a state and a model."""
