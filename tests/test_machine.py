"""Writing over files, and the limits on memory."""

import errno
import os
import resource
import stat

import psutil
import pytest

from jaxqr import checks, files, machine


def test_saving_over_a_file_keeps_its_mode_and_its_link(tmp_path):
    (tmp_path / "real").mkdir()
    real, link = tmp_path / "real" / "table.csv", tmp_path / "link.csv"
    link.symlink_to("real/table.csv")
    files.write_text(link, "old")
    real.chmod(0o640)
    with files.atomic(link) as temporary:
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o600
        temporary.write_text("new")
    assert (link.is_symlink(), real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, "new", 0o640)


def test_a_new_file_gets_the_usual_mode(tmp_path):
    files.write_text(tmp_path / "ours", "")
    (tmp_path / "usual").write_text("")
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_only_ordinary_files_are_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="pipe: it is not an ordinary file"):
        files.write_text(tmp_path / "pipe", "")


def limited(kind, size, action):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (size, before[1]))
    try:
        action()
    finally:
        resource.setrlimit(kind, before)


def test_a_write_that_finds_no_room_loses_nothing(tmp_path):
    files.write_text(path := tmp_path / "table.csv", "old")
    with pytest.raises(OSError, match="cannot write .*table.csv") as caught:
        limited(resource.RLIMIT_FSIZE, 100, lambda: files.write_text(path, "new" * 100))
    assert (caught.value.errno, path.read_text(), os.listdir(tmp_path)) == (errno.EFBIG, "old", ["table.csv"])


@pytest.mark.skipif(not psutil.LINUX, reason="other systems do not enforce these limits")
@pytest.mark.parametrize(("kind", "used", "name"), [("RLIMIT_AS", "vms", "-v"), ("RLIMIT_DATA", "data", "-d")])
def test_ulimit_bounds_a_job(kind, used, name):
    kind, size = getattr(resource, kind), getattr(psutil.Process().memory_info(), used) + 10**9
    limited(kind, size, lambda: checks.memory(0.5e9 / 8, "a job"))
    with pytest.raises(ValueError, match=f"a job would need about 1.50 GB of memory, and ulimit {name} leaves"):
        limited(kind, size, lambda: checks.memory(1.5e9 / 8, "a job"))


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/slurm/job/task", {"slurm/job/memory.max": None, "slurm/job/task/memory.max": "max"}),
        ("0::/", {"memory.max": None}),
        ("5:cpu:/\n4:memory:/docker/hidden\n0::/", {"memory/memory.limit_in_bytes": None}),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": None, "memory/memory.limit_in_bytes": 2**63 - 4096}),
    ],
)
def test_a_control_group_bounds_a_job(tmp_path, monkeypatch, membership, limits):
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit or psutil.Process().memory_info().rss + 10**8}\n")
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    checks.memory(5e7 / 8, "a job")
    with pytest.raises(ValueError, match="container or job"):
        checks.memory(2e8 / 8, "a job")
