"""The machine's NVIDIA card, as its driver sees it, and the build of JAX that it needs.

This imports the standard library alone, so that `python -m jaxqr.cards` can name the extra to install.
"""

import importlib.metadata
import os
import subprocess
import sys
from typing import NamedTuple

NEEDS = {"cuda13": (580, 7.5), "cuda12": (525, 5.2)}  # the oldest driver and compute capability of each build
FAST_FLOAT64 = "6.0", "7.0", "8.0", "9.0", "10.0"  # data-centre cards: the others run it at 1/32 or 1/64 of float32
PATIENCE = 30  # seconds, for a driver that has to wake its card


class Card(NamedTuple):
    """The machine's oldest card."""

    name: str
    driver: int
    capability: float

    @property
    def builds(self) -> list[str]:
        """The builds of JAX that run on it, best first."""
        return [name for name, (driver, least) in NEEDS.items() if self.driver >= driver and self.capability >= least]


def has_fast_float64(capability: str) -> bool:
    """Whether a card of this compute capability runs float64 at half the speed of float32."""
    return capability in FAST_FLOAT64


def find() -> Card | None:
    """The card, if there is one with a working driver."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE).stdout
        rows = [line.rsplit(", ", 2) for line in lines.splitlines()]
        found = [Card(name, int(driver.split(".")[0]), float(capability)) for name, driver, capability in rows]
        return min(found, key=lambda card: card.capability)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def extra() -> str:
    """The extra that serves this machine's card, or nothing. A build that is already installed is kept."""
    builds = card.builds if sys.platform == "linux" and (card := find()) else []
    return next(filter(_plugin, builds), builds[0] if builds else "")


def why_idle() -> str | None:
    """Why JAX has not found the machine's card, with the remedy. None if there is no card."""
    if (card := find()) is None:
        return None
    if sys.platform != "linux":
        return "JAX uses NVIDIA cards on Linux alone, which on Windows means WSL 2"
    if not card.builds:
        driver, capability = NEEDS["cuda12"]
        return (
            f"JAX needs driver {driver} and compute capability {capability}, "
            f"and the {card.name} has {card.driver} and {card.capability}"
        )
    for variable, hiding in ("CUDA_VISIBLE_DEVICES", ("", "-1")), ("JAX_PLATFORMS", ("cpu",)):
        if os.environ.get(variable) in hiding:
            return f"{variable} hides the {card.name}"
    build = extra()
    install = f'pip install "jax[{build}]"'
    if unfit := [name for name in NEEDS if _plugin(name) and name not in card.builds]:
        return (
            f"JAX's {unfit[0]} build does not run on the {card.name} with driver {card.driver}: "
            f"pip uninstall jax-{unfit[0]}-plugin jax-{unfit[0]}-pjrt, and {install}"
        )
    if not (plugin := _plugin(build)):
        return f"JAX is installed without CUDA: {install}"
    if plugin != (jaxlib := importlib.metadata.version("jaxlib")):
        return f"JAX's CUDA plugin is version {plugin}, and jaxlib {jaxlib}: {install}"
    return "JAX's CUDA plugin did not start. An LD_LIBRARY_PATH that holds another CUDA is the usual cause"


def _plugin(build: str) -> str | None:
    """The version of that build's plugin, if it is installed."""
    return next((found.version for found in importlib.metadata.distributions(name=f"jax-{build}-plugin")), None)


if __name__ == "__main__":
    print(extra())
