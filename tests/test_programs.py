"""Compiled programs: when they are shared, and how they are stored."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from samples import agree, frame

import jaxqr
from jaxqr import priors, runner
from jaxqr.core.products import total
from jaxqr.core.pytree import Pytree
from jaxqr.plan import padding
from jaxqr.runner import programs, store
from jaxqr.studies.tiles import Worker


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXQR_CACHE", str(tmp_path))
    programs._by_text.clear()
    return tmp_path / "programs"


@pytest.fixture
def traces(monkeypatch):
    """The programs that were traced."""
    found, real = [], programs.Program.lower
    monkeypatch.setattr(programs.Program, "lower", lambda *a, **k: found.append(a[0]) or real(*a, **k))
    return found


def summed(rows):
    """As in a new process."""
    assert runner.call(runner.program(total), np.ones((rows, 2))).tolist() == [rows, rows]


def test_a_stored_program_is_not_traced_again(folder, traces):
    before = dict(jax.config.values)
    for rows in 3, 3, 4, 3:
        summed(rows)
    assert len(traces) == len(list(folder.iterdir())) == 2
    assert folder.stat().st_mode & 0o077 == 0 and jax.config.values == before


def test_jaxs_own_cache_comes_first(folder, monkeypatch):
    monkeypatch.setattr(store.target, "setting", {"jax_compilation_cache_dir": "somewhere"}.get)
    assert store.folder() is None


def test_other_source_or_a_damaged_file_compiles_again(folder, traces, monkeypatch):
    summed(3)
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
    summed(3), summed(3)
    monkeypatch.setattr(store, "_software", lambda: "edited")
    summed(3)
    assert len(traces) == 3


def test_a_folder_that_others_can_write_to_is_not_used(folder, monkeypatch):
    folder.mkdir()
    folder.chmod(0o777)
    summed(3)
    assert not list(folder.iterdir())
    for place in "off", os.devnull:
        monkeypatch.setenv("JAXQR_CACHE", place)
        assert store.folder() is None
        summed(3)


def test_the_store_and_the_memory_are_bounded(folder, monkeypatch):
    summed(2)
    monkeypatch.setattr(store, "MOST_BYTES", 3.5 * next(folder.iterdir()).stat().st_size)
    monkeypatch.setattr(programs, "_loaded", runner.Recent(2))
    for rows in range(3, 9):
        summed(rows)
    assert 1 <= len(list(folder.iterdir())) <= 3 and len(programs._loaded._entries) == 2


def test_threads_compile_once(folder, traces):
    program = runner.program(total)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: runner.call(program, np.full((5, 1), k, float)).item(), range(8)))
    assert found == list(range(0, 40, 5)) and len(traces) == 1


def test_users_code_is_known_by_what_it_computes(folder):
    def scaled(factor):
        class Part(Pytree):
            value: float

            def times(self):
                return factor * self.value

        return runner.call(runner.program(lambda part: part.times()), Part(np.ones(1))).item()

    assert [scaled(2), scaled(3), scaled(2)] == [2, 3, 2]
    assert len(list(folder.iterdir())) == 2


def test_only_our_own_parts_are_known_by_name():
    class Lasso(priors.Lasso):
        pass

    names = [programs._described(jax.tree.structure(priors.ReciprocalLasso(sampler=s))) for s in ("uniform", "normal")]
    assert names[0] != names[1]
    for foreign in jax.tree.structure(Lasso()), functools.partial(total), jax.vmap(total), priors.Lasso().init:
        with pytest.raises(programs._Foreign):
            programs._described(foreign)


def test_small_models_share_their_programs_or_need_none(monkeypatch):
    def fitted(rows, columns, function=jaxqr.fit, **options):
        X = np.random.default_rng(rows).normal(size=(rows, columns))
        found = function("y ~ .", frame(X[:, 1:], X.sum(1)), [0.25, 0.5], **options).summary().xs(0.5)
        assert (abs(found["estimate"] - (np.arange(columns) > 0)) < 4.5 * found["se"]).all()

    shapes = (150, 3), (300, 2), (640, 10)
    fitted(600, 9, moves="marginal")
    monkeypatch.setattr(programs.Program, "_load", None)
    for rows, columns in shapes:
        fitted(rows, columns, moves="marginal")
    monkeypatch.setattr(programs.Program, "__call__", None)
    for rows, columns in shapes:
        fitted(rows, columns), fitted(rows, columns, jaxqr.rq)


def test_a_padded_model_has_its_own_posterior(monkeypatch):
    X = np.random.default_rng(0).normal(size=(60, 3))
    options = {"tau": 0.2, "prior": priors.Normal({"x0": (0.5, 0.1)}), "scale": priors.InverseGamma(), "draws": 4000}
    options["moves"] = "marginal"
    padded = jaxqr.fit("y ~ .", frame(X[:, 1:], X.sum(1)), **options)
    monkeypatch.setattr(padding, "MOST_VALUES", 0)
    plain = jaxqr.fit("y ~ .", frame(X[:, 1:], X.sum(1)), **options)
    assert agree(padded.summary(), plain.summary()) and not padded.coef.equals(plain.coef)
    for name in "beta", "sigma":
        np.testing.assert_allclose(*(fit.posterior[name].std(("chain", "draw")) for fit in (padded, plain)), rtol=0.06)


def test_scenarios_that_differ_in_values_compile_once(traces):
    design = {"n": 12, "beta": {"a": [1, 0], "b": [3, 2]}, "correlation": [0.2, 0.7]}
    worker = Worker(jaxqr.Study(design=design, errors={"e": {"dist": "Normal"}}, methods=["qr"]))
    traces.clear()
    truths = [worker.tile(scenario, np.arange(2)).data.beta[0].tolist() for scenario in range(4)]
    assert truths == [[1, 0], [1, 0], [3, 2], [3, 2]] and len(traces) == 1
