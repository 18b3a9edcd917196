"""Simulation and real-data studies: designs, methods, checkpoints, measures and reports."""
