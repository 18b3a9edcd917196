"""From a spec and data to a model that the kernels can run: units, pilot, learning rate, route and lanes.

Arrays here begin with an axis of problems: a fit's levels, `kfold`'s folds or a study's replications.
"""
