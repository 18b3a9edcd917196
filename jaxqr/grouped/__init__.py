"""Imputing the groups' effects under a location-scale mixed model, in NumPy. Arrays begin with an axis of lanes."""
