import subprocess
import sys
import types

import pytest

from greenroom.core.errors import UsageError
from greenroom.placement import ray_session, shipping, surroundings
from greenroom.run import jobs

SENT = ["data/prices.csv", "fast.cpython-311-x86_64-linux-gnu.so", "shop.py"]
LEFT = [
    ".env",
    ".cache/a",
    "big/b.bin",
    "secret.key",
    "venv/pyvenv.cfg",
    "out/a/config.yaml",
    "out/a/checkpoints/1.npz",
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in SENT + LEFT:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("12345")
    (tmp_path / ".gitignore").write_text("*.so\n*.key\nbig/\n")
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    modules = {
        name.partition(".")[0]: types.SimpleNamespace(__file__=str(tmp_path / name)) for name in SENT[1:]
    }
    own = types.SimpleNamespace(
        modules=modules, prefix=sys.prefix, stdlib_module_names=sys.stdlib_module_names
    )
    monkeypatch.setattr(shipping, "sys", own)
    return tmp_path


def sent(project):
    return [str(file.relative_to(project)) for file in shipping.Shipment.of_this_process().files[project]]


def test_data_and_compiled_modules_go_with_the_code_and_the_rest_stays(project):
    assert sent(project) == SENT
    assert f"3 files (0.0 MB) from {project}: data, fast." in shipping.Shipment.of_this_process().describe()


def test_past_the_limit_only_code_goes_and_then_nothing(project, monkeypatch):
    monkeypatch.setattr(shipping, "MOST_BYTES", 12)
    assert sent(project) == SENT[1:] and "stays here" in shipping.Shipment.of_this_process().describe()
    monkeypatch.setattr(shipping, "MOST_FILES", 1)
    with pytest.raises(UsageError, match="Install them on every node"):
        sent(project)


def test_a_ray_job_uses_its_cluster(monkeypatch):
    monkeypatch.setenv(surroundings.JOB_CONFIG, "{}")
    assert [
        jobs.new({"env": "CartPole-v1", "serial": serial}).config.address for serial in (False, True)
    ] == ["auto", None]


def test_a_ray_client_address_gets_the_line_to_submit(monkeypatch):
    monkeypatch.setattr(
        sys, "argv", ["greenroom", "train", "--address", "ray://head:10001", "--env", "my env"]
    )
    line = "ray job submit --address http://head:8265 --working-dir . -- greenroom train --env 'my env'$"
    with pytest.raises(UsageError, match=line), ray_session.cluster("ray://head:10001"):
        pass
