"""Timing one call, first and again."""

import time

import numpy as np


def timed(call):
    """(seconds, result)."""
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def cold_and_warm(call):
    """The first call's time and the median of later ones, with the last result."""
    cold, result = timed(call)
    times = []
    time.sleep(0.3)  # threads of libraries that the first call loaded spin for a moment, and would share the core
    while len(times) < 9 and sum(times) < 2:
        del result  # or the peak memory would count two
        seconds, result = timed(call)
        times.append(seconds)
    return {"cold": cold, "warm": float(np.median(times))}, result


def ess(beta):
    """The least bulk and tail effective sample sizes of (chain, draw, term) draws."""
    from jaxqr.diagnostics import diagnose

    found = diagnose(np.asarray(beta, float))
    return {"bulk": float(found["ess_bulk"].min()), "tail": float(found["ess_tail"].min())}


def summed_ess(chains):
    """The same, added over chains on different data sets."""
    each = [ess(chain[None]) for chain in chains]
    return {name: sum(one[name] for one in each) for name in ("bulk", "tail")}
