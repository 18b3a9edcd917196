"""However a study is interrupted or spread out, its figures are those of an undisturbed run, to the bit."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from samples import SMALL_STUDY

import jaxqr
from jaxqr import Study, cli, priors
from jaxqr.studies import run
from jaxqr.studies.folder import Folder

WIDTH = 4


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("study") / "small.toml").write_text(SMALL_STUDY)
    return path


@pytest.fixture(scope="module")
def undisturbed(file):
    jaxqr.run_study(file, file.parent / "out", width=WIDTH, workers=1)
    return file.parent / "out"


def figures(folder):
    return [(folder / name).read_bytes() for name in ("summary.csv", "replications.csv")]


def command(file, folder, *more):
    return [sys.executable, "-m", "jaxqr", "run", file, "--out", folder, "--width", str(WIDTH), *more]


def test_two_threads(file, undisturbed, tmp_path):
    jaxqr.run_study(file, tmp_path, width=WIDTH, workers=2)
    assert figures(tmp_path) == figures(undisturbed)


@pytest.mark.slow
def test_two_devices(file, undisturbed, tmp_path):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    del environment["JAXQR_CACHE"]
    subprocess.run(command(file, tmp_path), env=environment, check=True)
    assert any((tmp_path / "cache" / "jaxqr").iterdir())
    assert jaxqr.Results(tmp_path).manifest["runs"][0]["device"] == "2 × cpu"
    assert figures(tmp_path) == figures(undisturbed)


@pytest.mark.slow
def test_two_submitit_workers_and_a_failed_job(file, undisturbed, tmp_path, monkeypatch):
    crashed = str(tmp_path / "crashed")

    def crash_once(*arguments):
        from jaxqr.studies import run

        try:
            os.mkdir(crashed)
        except FileExistsError:
            return run._on_a_node(*arguments)
        raise RuntimeError("the node failed")

    monkeypatch.setattr(run, "_on_a_node", crash_once)
    jaxqr.run_study(file, tmp_path, width=WIDTH, slurm={"jobs": 2, "cluster": "local"})
    assert os.path.exists(crashed)
    assert figures(tmp_path) == figures(undisturbed)


def test_damaged_tiles_are_computed_again_and_no_others(file, undisturbed, tmp_path):
    folder = shutil.copytree(undisturbed, tmp_path / "out")
    cut, emptied, flipped, lost, *others = sorted((folder / "tiles").iterdir())
    cut.write_bytes(cut.read_bytes()[:300])
    emptied.write_bytes(b"")
    flipped.write_bytes(bytes(byte ^ (k == 220) for k, byte in enumerate(flipped.read_bytes())))
    lost.unlink()
    before = [path.stat().st_ino for path in others]
    jaxqr.run_study(file, folder)
    assert figures(folder) == figures(undisturbed)
    assert [path.stat().st_ino for path in others] == before


def test_a_full_disk(file, undisturbed, tmp_path, monkeypatch, capsys):
    room = iter(range(5))

    def savez(target, real=np.savez, **arrays):
        if next(room, None) is None:
            target.write(b"PK half a file")
            raise OSError(errno.ENOSPC, "No space left on device")
        real(target, **arrays)

    arguments = list(map(str, command(file, tmp_path)[3:]))
    with monkeypatch.context() as full:
        full.setattr(np, "savez", savez)
        assert cli.main(arguments) == 2
    assert "the disk is full" in capsys.readouterr().err
    assert len(list((tmp_path / "tiles").iterdir())) == 5
    assert cli.main(arguments) == 0
    assert figures(tmp_path) == figures(undisturbed)


@pytest.mark.slow
def test_sigkill_at_random_moments(file, tmp_path):
    """Each kill comes a random time after some new work, so that it lands among the writes."""
    size, rng = ("--replications", "1300", "--draws", "4000"), np.random.default_rng(0)
    subprocess.run(command(file, tmp_path / "whole", *size), check=True)

    def stored():
        return len(list((tmp_path / "killed").glob("tiles/*.npz")))

    for _ in range(20):
        before, process = stored(), subprocess.Popen(command(file, tmp_path / "killed", *size))
        while stored() == before and process.poll() is None:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    subprocess.run(command(file, tmp_path / "killed", *size), check=True)
    assert figures(tmp_path / "killed") == figures(tmp_path / "whole")


def test_more_replications_and_methods_extend_a_study(file, undisturbed, tmp_path):
    jaxqr.run_study(Study.read(file).replace(replications=5, methods=["BLqr"]), tmp_path, width=WIDTH)
    first = pd.read_csv(tmp_path / "replications.csv")
    jaxqr.run_study(file, tmp_path)
    assert figures(tmp_path) == figures(undisturbed)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "replications.csv").iloc[:10], first)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"design": {"n": 15, "beta": [1, 1]}}, "design.beta"),
        ({"errors": {"t": {"dist": "StudentT", "df": 5}}}, "errors.t.df was 4 and is now 5"),
        ({"methods": {"BLqr": jaxqr.Bayes(priors.Lasso(1.0, 0.1), moves="gibbs")}}, "methods.BLqr.prior.shape"),
    ],
)
def test_a_changed_study_is_refused(file, undisturbed, change, message):
    before = (undisturbed / "study.json").read_bytes()
    with pytest.raises(ValueError, match=message):
        jaxqr.run_study(Study.read(file).replace(**change), undisturbed)
    assert (undisturbed / "study.json").read_bytes() == before


def test_a_second_run_is_kept_out(file, tmp_path):
    with Folder(tmp_path).locked(), pytest.raises(ValueError, match="another run"):
        jaxqr.run_study(file, tmp_path)


def test_other_peoples_files_are_not_replaced(file, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(ValueError, match="would replace"):
        jaxqr.run_study(file, tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"
