"""Compile jaxqr's programs for an H100 on a machine without one: `python scripts/gpu_compile.py`.

It needs the `cuda` extra. For each loop it prints the kernels launched in a turn, starred if the host must wait
to learn whether the loop goes on. The programs then run on the CPU, so nothing here is a timing.
"""

import importlib.resources
import re
import sys
import tempfile
import warnings

import jax
import numpy as np
from jax.experimental import topologies

import jaxqr
from jaxqr import outcomes, priors, runner

CARD = "NVIDIA H100 80GB HBM3"


def absent_card():
    """A sharding on a device that can only be compiled for. JAX's CUDA plugin carries descriptions of the cards."""
    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # loads the plugin
    plugin = importlib.resources.files("jax_plugins.xla_cuda13").joinpath("xla_cuda_plugin.so").read_bytes()
    config = next(text for text in re.findall(rb"gpu_device_info \{[^\0]*", plugin) if f'"{CARD}"'.encode() in text)
    devices = topologies.get_topology_desc(CARD, "cuda", target_config=config.decode(), topology="1x1x1").devices
    return jax.NamedSharding(jax.sharding.Mesh(devices, "card"), jax.P())


def loops(text):
    """The launches in each loop's own body."""
    bodies = dict(re.findall(r"^%(\S+) [^\n]*\{\n(.*?)^\}", text, re.DOTALL | re.MULTILINE))
    for loop in re.finditer(r" while\(.*body=%([\w.]+).*", text):
        launches = len(re.findall(r" (?:fusion|fusion-start|copy|custom-call)\(", bodies[loop[1]]))
        yield f"{launches}{'' if 'known_trip_count' in loop[0] else '*'}"


def compile_each_call(sharding, real=runner.call):
    seen = set()

    def call(function, *arguments, x64=True):
        program, options = getattr(function, "func", function), getattr(function, "keywords", {})
        with jax.enable_x64(x64):
            values = jax.tree.map(lambda a: jax.device_put(a) if isinstance(a, np.ndarray) else a, arguments)
            shapes = jax.tree.map(
                lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding) if hasattr(a, "shape") else a,
                values,
            )
            lowered = program.lower(*shapes, **options)
            if (source := lowered.as_text()) not in seen:
                seen.add(source)
                name = type(arguments[0].prior).__name__ if "moves" in options else re.search(r"@jit_(\w+)", source)[1]
                print(f"  {name}:", *loops(lowered.compile().as_text()), flush=True)
        return real(function, *arguments, x64=x64)

    runner.call = call


def noise(rows, columns):
    return {f"x{j}": values for j, values in enumerate(np.random.default_rng(0).normal(size=(columns, rows)))}


def main():
    compile_each_call(absent_card())
    runner.on_cpu, runner.tile_width = lambda: False, lambda lanes, _: lanes
    print("the sparse table")
    with tempfile.TemporaryDirectory() as folder:
        failed = jaxqr.run_study("sparse", folder).summary["failed"].any()

    warnings.simplefilter("ignore", jaxqr.JaxqrWarning)  # the chains are short
    tall, wide = noise(5000, 12), noise(50, 200)
    for name, data, formula, options in [
        ("tall", tall, "x0 ~ .", {}),
        ("horseshoe", tall, "x0 ~ .", {"prior": priors.Horseshoe()}),
        ("spike and slab", tall, "x0 ~ .", {"prior": priors.SpikeAndSlab()}),
        ("binary", tall, "I(x0 > 0) ~ x1", {"outcome": outcomes.Binary()}),
        ("censored", tall, "np.maximum(x0, -1) ~ x1", {"outcome": outcomes.Censored(-1)}),
        ("groups", tall | {"g": np.arange(5000) // 10}, "x0 ~ x1", {"group": "g"}),
        ("wide", wide, "x0 ~ .", {"prior": priors.Lasso()}),
    ]:
        print(name)
        jaxqr.fit(formula, data, [0.4, 0.6], thin=1, **options)
    print("bootstrap")
    jaxqr.rq("x0 ~ .", tall).summary("boot")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
