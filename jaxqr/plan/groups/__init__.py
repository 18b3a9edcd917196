"""Group terms in a calibrated fit: their effects are imputed, and each level is then a plain problem."""
