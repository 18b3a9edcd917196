"""Learning a model's smooths, by a normal approximation, before its other coefficients are sampled."""
