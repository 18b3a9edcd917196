"""From users' files, frames and formulas to a checked design matrix."""
