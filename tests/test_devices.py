"""What happens on a GPU, as far as a CPU can show it: the choice of device, memory, and folders that travel."""

import json
import os
import stat
import threading
import types

import jax
import numpy as np
import pytest
from samples import SMALL_STUDY, line

import jaxqr
from jaxqr import cards, cli, runner
from jaxqr.cli import exact
from jaxqr.core import target
from jaxqr.plan import algebra, offload
from jaxqr.runner import devices
from jaxqr.studies import tiles


class Gpu:
    platform, device_kind = "gpu", "test card"

    def __init__(self, capability="9.0", stats=None):
        self.compute_capability, self.memory_stats = capability, lambda: stats


@pytest.fixture
def machine(monkeypatch):
    """Four cores, and the given cards."""
    monkeypatch.delenv("JAXQR_DEVICE", raising=False)
    monkeypatch.setattr(devices, "core_count", lambda: 4)
    return lambda *gpus: monkeypatch.setattr(devices, "gpus", lambda: gpus)


def platform_for(cost):
    return runner.on_suited_device(cost, lambda: devices.current()[0].platform)


@pytest.mark.parametrize(
    ("cost", "fast", "slow"),
    [
        (runner.Cost(0.1), "cpu", "cpu"),
        (runner.Cost(1000), "gpu", "gpu"),
        (runner.Cost(1000, steps=1e7), "cpu", "cpu"),  # one long chain gains nothing
        (runner.Cost(1000, steps=2.2e6), "gpu", "cpu"),
        (runner.Cost(1000, steps=2.2e6, float64=False), "gpu", "gpu"),
    ],
)
def test_the_job_and_the_card_choose_the_device(machine, cost, fast, slow):
    for capability, wanted in ("9.0", fast), ("7.5", slow):
        machine(Gpu(capability))
        assert platform_for(cost) == wanted


def test_users_override_the_choice(machine, monkeypatch):
    machine(Gpu())
    with jax.default_device("cpu"):
        assert platform_for(runner.Cost(1e6)) == "cpu"
    for kind, cost in ("cpu", 1e6), ("gpu", 0):
        monkeypatch.setenv("JAXQR_DEVICE", kind)
        assert platform_for(runner.Cost(cost)) == kind
    machine()
    with pytest.raises(ValueError, match="JAXQR_DEVICE is gpu, but"):
        jaxqr.fit("y ~ x", line())
    monkeypatch.setenv("JAXQR_DEVICE", "cuda")
    with pytest.raises(ValueError, match="JAXQR_DEVICE must be one of"):
        jaxqr.fit("y ~ x", line())


def test_a_job_that_overfills_the_card_ends_on_the_cpu(machine):
    def job():
        if not runner.on_cpu():
            with devices.room(devices.current()[0], 10**12):
                pass
        return runner.on_cpu()

    machine(Gpu(stats=None))
    assert runner.on_suited_device(runner.Cost(1000), job)


def test_programs_wait_for_each_others_memory():
    card, entered = Gpu(stats={"bytes_limit": 1000}), threading.Event()

    def second():
        with devices.room(card, 500):
            entered.set()

    with devices.room(card, 500):
        threading.Thread(target=second).start()
        assert not entered.wait(0.05)
    assert entered.wait(60)
    with pytest.raises(runner.OutOfMemory) as raised, devices.room(card, 2000):
        pass
    assert raised.value.excess == pytest.approx(2.5)


@pytest.fixture
def study(tmp_path):
    (tmp_path / "small.toml").write_text(SMALL_STUDY)
    return jaxqr.Study.read(tmp_path / "small.toml").replace(draws=40, warmup=0)


def assert_same_fits(first, second):
    """The chains are so short that rounding has not yet parted them."""
    for method in "BLqr", "qr":
        for name in "estimate", "se", "lower":
            np.testing.assert_allclose(first.estimates(method)[name], second.estimates(method)[name], atol=1e-5)
    np.testing.assert_allclose(first.traces("BLqr", tau=0.5), second.traces("BLqr", tau=0.5), atol=1e-4)


def test_running_out_of_memory_loses_nothing(study, tmp_path, monkeypatch):
    def record(self, scenario, method, lanes, real=tiles.Worker._record):
        widths.append(len(lanes))
        if len(lanes) > 8:
            raise runner.OutOfMemory(Gpu(), len(lanes) / 8.1)
        return real(self, scenario, method, lanes)

    plain, widths = jaxqr.run_study(study, tmp_path / "plain", width=8), []
    monkeypatch.setattr(tiles.Worker, "_record", record)
    assert_same_fits(jaxqr.run_study(study, tmp_path / "tight", width=23), plain)
    assert widths.count(23) <= 2 * runner.core_count() and set(widths) == {23, 8}


def test_a_folder_resumes_on_the_other_kind_of_device(study, tmp_path, monkeypatch):
    plain, start = jaxqr.run_study(study, tmp_path / "plain", width=8), study.replace(replications=4)
    jaxqr.run_study(start, tmp_path / "narrow", width=8)
    with target.forms_for("gpu"):  # which computes the other two tiles at once
        assert_same_fits(jaxqr.run_study(study, tmp_path / "narrow"), plain)

    monkeypatch.setattr(tiles, "width", lambda *_: 8)
    monkeypatch.setattr(tiles, "WIDEST_ON_A_CPU", 1)
    assert_same_fits(jaxqr.run_study(study, tmp_path / "wide", width=24), plain)
    assert json.loads((tmp_path / "wide" / "study.json").read_text())["scenarios"][0]["width"] == 24


def test_products_are_the_same_on_the_device_and_in_blocks(monkeypatch, gpu_forms):
    rng = np.random.default_rng(0)
    X, root, weights = rng.normal(size=(5000, 30)), rng.normal(size=(30, 30)), rng.normal(-1, size=5000).clip(0)

    def products():
        return algebra.gram(X[None], weights[None])[0], algebra.row_variances(X, root)

    wanted, in_blocks = ((X.T * weights) @ X, ((X @ root) ** 2).sum(1)), products()
    monkeypatch.setattr(offload, "LARGE", 1)
    with offload.on_device(X):
        monkeypatch.setattr(runner, "call", lambda *a, real=runner.call: calls.append(1) or real(*a))
        calls = []
        for found in in_blocks, products():
            jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9), found, wanted)
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("card", "plugins", "extra", "reason"),
    [
        ("Tesla T4, 580.82.07, 7.5", {}, "cuda13", r'without CUDA: pip install "jax\[cuda13\]"'),
        ("Tesla T4, 550.54.15, 7.5", {}, "cuda12", r"jax\[cuda12\]"),
        ("Tesla T4, 580.82.07, 7.5", {"cuda12": "0.7.2"}, "cuda12", "plugin is version 0.7.2"),
        ("Tesla V100-SXM2, 580.82.07, 7.0", {"cuda13": jax.__version__}, "cuda12", "cuda13 build does not run on"),
        ("Tesla K80, 470.57.02, 3.7", {}, "", "needs driver 525"),
    ],
)
def test_a_card_gets_its_build_and_an_idle_one_its_reason(card, plugins, extra, reason, tmp_path, monkeypatch, machine):
    (smi := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'\n")
    smi.chmod(stat.S_IRWXU)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(cards, "sys", types.SimpleNamespace(platform="linux"))
    monkeypatch.setattr(cards, "_plugin", plugins.get)
    assert cards.extra() == extra
    machine()
    devices._explain_idle_card.cache_clear()
    assert platform_for(runner.Cost(0.1)) == "cpu"  # without a word
    with pytest.warns(jaxqr.JaxqrWarning, match=reason):
        platform_for(runner.Cost(1000))


@pytest.mark.slow
def test_the_check_passes(capsys):
    assert cli.main(["check"]) == 0
    assert "All 9 checks passed" in capsys.readouterr().out


def test_the_check_fails_a_wrong_sampler(capsys, monkeypatch):
    normal = exact.checks()["normal prior, float64"]
    assert normal()[0]
    monkeypatch.setattr(exact, "checks", lambda: {"shifted": normal, "broken": lambda: 1 / 0})
    monkeypatch.setattr(exact, "check_loss", lambda r, tau, real=exact.check_loss: real(r, tau + 0.01))
    assert cli.main(["check"]) == 2
    report = capsys.readouterr()
    assert "FAILED shifted" in report.out and "FAILED broken: ZeroDivisionError" in report.out
    assert f"jaxqr {jaxqr.__version__}" in report.out and "2 of 2 checks failed" in report.err
