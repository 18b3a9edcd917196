"""Random variates and small linear algebra.

Every array in the kernels ends in a *lane* axis: one lane for each chain or problem, or a
single lane for a value that all of them share. With the lanes last, each scalar step of an
algorithm is one vector instruction on a CPU and one coalesced access on a GPU.
"""

from jaxqr.core import forks

forks.watch()  # here, because every route to JAX imports this package
