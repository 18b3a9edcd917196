"""From draws to statements: intervals for a textbook posterior, and the dependence between levels."""
