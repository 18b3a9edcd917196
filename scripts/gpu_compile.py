"""Compile the table, each kind of fit and the bootstrap for NVIDIA cards that are absent.

`python scripts/gpu_compile.py [T4 A100 H100] [--scale 10] [--only table]` needs the `cuda13` extra. For each
program it prints the memory that it takes and the kernels that each of its loops launches in a turn. It fails if one
exceeds a card's memory. The programs then run on the CPU, with short chains, so nothing here is a timing.
"""

import argparse
import functools
import re
import sys
import tempfile
import warnings
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import topologies

import jaxqr
from jaxqr import outcomes, priors
from jaxqr.core import target
from jaxqr.runner import devices, programs

JAX_SHARE = 0.75  # of a card's memory
FULL_LENGTH = {"warmup": 1000, "draws": 12000}  # the table's chains


class Card(NamedTuple):
    """The figures of NVIDIA's data sheets that the compiler asks for."""

    capability: tuple[int, int]
    gigabytes: int
    processors: int
    float_units: int  # in a processor
    threads: int  # in a processor
    shared_kilobytes: int  # in a processor
    cache_megabytes: int
    gigabytes_a_second: int
    gigahertz: float


CARDS = {
    "T4": Card((7, 5), 16, 40, 64, 1024, 64, 4, 320, 1.59),
    "A100": Card((8, 0), 40, 108, 64, 2048, 164, 40, 1555, 1.41),
    "H100": Card((9, 0), 80, 132, 128, 2048, 228, 50, 3350, 1.98),
}


def absent_card(name):
    """A sharding on a device that can only be compiled for."""
    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # loads the plugin
    card = CARDS[name]
    config = f"""
        gpu_device_info {{
            cuda_compute_capability {{ major: {card.capability[0]} minor: {card.capability[1]} }}
            core_count: {card.processors} fpus_per_core: {card.float_units} clock_rate_ghz: {card.gigahertz}
            threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: {card.threads}
            registers_per_core_limit: 65536 registers_per_block_limit: 65536
            block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
            shared_memory_per_block: 49152 shared_memory_per_core: {card.shared_kilobytes << 10}
            shared_memory_per_block_optin: {(card.shared_kilobytes - 1) << 10}
            l2_cache_size: {card.cache_megabytes << 20} device_memory_size: {card.gigabytes * 10**9}
            memory_bandwidth: {card.gigabytes_a_second * 10**9}
        }}
        platform_name: "CUDA" device_description_str: "{name}"
    """
    found = topologies.get_topology_desc(name, "cuda", target_config=config, topology="1x1x1").devices
    return jax.NamedSharding(jax.sharding.Mesh(found, "card"), jax.P())


def loops(text):
    """The launches in each loop's own body."""
    bodies = dict(re.findall(r"^%(\S+) [^\n]*\{\n(.*?)^\}", text, re.DOTALL | re.MULTILINE))
    for loop in re.finditer(r" while\(.*body=%([\w.]+).*", text):
        launches = len(re.findall(r" (?:fusion|fusion-start|copy|custom-call)\(", bodies[loop[1]]))
        yield launches


class Compiler:
    """Stands between jaxqr and its programs, and compiles each one for the cards too."""

    def __init__(self, names):
        self.cards, self.too_large = {name: absent_card(name) for name in names}, []
        self.load = programs.Program._load

    def __get__(self, program, _):
        return functools.partial(self.compile, program)

    def compile(self, program, tree, form, arguments, settings):
        for name, card in self.cards.items():
            shapes = jax.tree.map(functools.partial(shape_on, card), arguments)
            whole = settings | {key: value for key, value in FULL_LENGTH.items() if key in settings}
            compiled = program.lower(*shapes, **whole).compile(program.options("gpu"))
            size, label = programs.size_of(compiled), getattr(program.function, "__name__", "generator")
            label = type(arguments[0].prior).__name__ if "moves" in settings else label
            print(f"  {name} {label}: {size / 1e9:.2f} GB;", *loops(compiled.as_text()), flush=True)
            if size > devices.USABLE * JAX_SHARE * CARDS[name].gigabytes * 1e9:
                self.too_large.append(f"{label} on the {name}")
        return self.load(program, tree, form, arguments, settings)


def shape_on(card, leaf):
    kind = jax.typeof(leaf)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=card, weak_type=kind.weak_type)


def noise(rows, columns):
    return {f"x{j}": values for j, values in enumerate(np.random.default_rng(0).normal(size=(columns, rows)))}


def jobs(scale):
    def table():
        study = jaxqr.Study.read("sparse").replace(replications=100 * scale, warmup=0, draws=40)
        with tempfile.TemporaryDirectory() as folder:
            assert not jaxqr.run_study(study, folder, workers=1).summary["failed"].any()

    tall, wide = noise(5000 * scale, 12), noise(50, 200 * scale)
    fit = functools.partial(jaxqr.fit, tau=[0.4, 0.6], warmup=0, draws=10, thin=1)
    return {
        "table": table,
        "tall": lambda: fit("x0 ~ .", tall),
        "marginal": lambda: fit("x0 ~ .", tall, moves="marginal"),
        "horseshoe": lambda: fit("x0 ~ .", tall, prior=priors.Horseshoe()),
        "spike": lambda: fit("x0 ~ .", tall, prior=priors.SpikeAndSlab()),
        "binary": lambda: fit("I(x0 > 0) ~ x1", tall, outcome=outcomes.Binary()),
        "censored": lambda: fit("np.maximum(x0, -1) ~ x1", tall, outcome=outcomes.Censored(-1)),
        "groups": lambda: fit("x0 ~ x1", tall | {"g": np.arange(5000 * scale) // 10}, group="g", scale=1.0),
        "smooth": lambda: fit("x0 ~ s(x1) + x2", tall),
        "wide": lambda: fit("x0 ~ .", wide, prior=priors.Lasso()),
        "bootstrap": lambda: jaxqr.rq("x0 ~ .", tall).summary("boot"),
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cards", nargs="*", default=list(CARDS))
    parser.add_argument("--scale", type=int, default=1, help="times the usual rows, columns or replications")
    parser.add_argument("--only", nargs="*")
    arguments = parser.parse_args()
    programs.Program._load = compiler = Compiler(arguments.cards)
    devices.UNKNOWN_MEMORY = JAX_SHARE * 1e9 * min(CARDS[name].gigabytes for name in arguments.cards)
    warnings.simplefilter("ignore", jaxqr.JaxqrWarning)  # the chains are short
    for name, job in jobs(arguments.scale).items():
        if name in (arguments.only or [name]):
            print(name)
            with target.forms_for("gpu"):
                job()
    sys.exit(f"too large: {', '.join(compiler.too_large)}" if compiler.too_large else 0)


if __name__ == "__main__":
    main()
