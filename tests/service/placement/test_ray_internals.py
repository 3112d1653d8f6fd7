"""Greenroom relies on a few of Ray's private names. If a test here fails, mend ray_internals.py."""

import inspect
import os
from pathlib import Path

import pytest
import ray
from mypy import api

from greenroom.placement import ray_internals

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("constant", ["ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"])
def test_ray_still_reads_the_constant_from_where_it_is_switched_off(constant):
    sources = [path.read_text() for path in Path(ray.__file__).parent.glob("_private/*.py")]
    assert any(f"ray_constants.{constant}" in text for text in sources), f"Ray {ray.__version__} has changed"
    before = getattr(ray_internals.ray_constants, constant)
    with ray_internals.switched_off(constant):
        assert getattr(ray_internals.ray_constants, constant) is False
    assert getattr(ray_internals.ray_constants, constant) is before


def test_rays_private_functions_are_as_they_were():
    services = ray_internals.services
    assert len(inspect.signature(services.canonicalize_bootstrap_address_or_die).parameters) >= 1
    assert ray_internals.is_on_a_node() in (True, False) and ray_internals.gpu_count() >= 0
    assert not ray_internals.is_in_a_worker()


@pytest.mark.parametrize("service", ["start_monitor", "start_api_server"])
def test_ray_still_starts_the_head_service_by_the_method_that_is_replaced(service):
    assert f"self.{service}(" in inspect.getsource(ray_internals.node.Node.start_head_processes)


def test_no_other_file_uses_them():
    users = [path.name for path in ROOT.glob("service/**/*.py") if "ray._" in path.read_text()]
    assert users == ["ray_internals.py"]


@pytest.mark.long
def test_mypy_sees_a_wrong_message():
    program = """
from greenroom.learner.trainer import Trainer
from greenroom.parameter_server import ParameterServer
from greenroom.placement.base import Worker
def send(learner: Worker[Trainer]) -> None:
    learner.request(Trainer.leave, 1).result() + 1
    learner.tell(Trainer.leave, "1")
    learner.tell(ParameterServer.publish, None, [])
    learner.request(Trainer.weights).result().vektor
"""
    report = api.run(
        ["--config-file", "", "--cache-dir", os.devnull, "--follow-imports", "silent", "-c", program]
    )[0]
    assert {line.split(":")[1] for line in report.splitlines() if "error:" in line} == {"7", "8", "9"}
