"""The one driver of compiled work: programs, precision, devices, threads and progress."""

from jaxqr.runner.devices import Cost, OutOfMemory, core_count, describe, gpus, on_any_gpu, on_cpu, on_suited_device
from jaxqr.runner.programs import call, launch, placed, program
from jaxqr.runner.recent import Recent
from jaxqr.runner.shapes import equal_width, in_tiles, padded, padding_rows, tile_width
from jaxqr.runner.threads import check_in, counted, each, each_in_numpy, expect, progress, run_all

__all__ = [
    "Cost",
    "OutOfMemory",
    "Recent",
    "call",
    "check_in",
    "core_count",
    "counted",
    "describe",
    "each",
    "each_in_numpy",
    "equal_width",
    "expect",
    "gpus",
    "in_tiles",
    "launch",
    "on_any_gpu",
    "on_cpu",
    "on_suited_device",
    "padded",
    "padding_rows",
    "placed",
    "program",
    "progress",
    "run_all",
    "tile_width",
]
