"""What can be checked of the files that need Docker, Kubernetes or a cloud to run."""

import json
import os
import shlex
import subprocess
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
from cloudcoil.models.prometheus_operator.v1 import PodMonitor
from cluster.hosts import REPOSITORY, require
from ray.autoscaler._private import util as launcher

from greenroom import cli
from greenroom.core import yaml_files
from greenroom.core.config import canonical
from greenroom.run.resolving import validate

DEPLOY = REPOSITORY / "deploy"
RAY_JOB = yaml_files.read_mapping(DEPLOY / "kubernetes/rayjob.yaml")["spec"]
CLUSTER = RAY_JOB["rayClusterSpec"]
GROUPS = [CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]]


def compose_config(**variables):
    require("docker-compose")
    command = [
        "docker-compose",
        "--env-file",
        os.devnull,
        "-f",
        DEPLOY / "compose.yaml",
        "config",
        "--format=json",
    ]
    return subprocess.run(
        command, env={"PATH": os.environ["PATH"]} | variables, capture_output=True, text=True
    )


def test_compose_is_valid_and_listens_only_on_loopback():
    result = compose_config(RAY_AUTH_TOKEN="token", GRAFANA_PASSWORD="password")
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    for ray in (service for service in services if "shm_size" in service):
        assert int(ray["command"][ray["command"].index("--object-store-memory") + 1]) < int(ray["shm_size"])
    volumes = [volume for service in services for volume in service.get("volumes", [])]
    assert {Path(volume["source"]).exists() for volume in volumes if volume["type"] == "bind"} == {True}


@pytest.mark.parametrize(
    ("given", "lacking"), [("RAY_AUTH_TOKEN", "GRAFANA_PASSWORD"), ("GRAFANA_PASSWORD", "RAY_AUTH_TOKEN")]
)
def test_compose_has_no_default_secrets(given, lacking):
    result = compose_config(**{given: "secret"})
    assert result.returncode and lacking in result.stderr


def test_the_image_gets_the_whole_package_and_nothing_else():
    lines = (REPOSITORY / ".dockerignore").read_text().splitlines()
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    needed = {*project["tool"]["setuptools"]["package-dir"].values(), project["project"]["readme"]}
    assert "*" in lines
    assert {line[1:] for line in lines if line[0] == "!"} == needed | {"pyproject.toml", "constraints.txt"}


def test_the_image_looks_for_the_driver_where_gke_mounts_it():
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in (DEPLOY / "Dockerfile").read_text()


def test_the_submitter_is_as_restricted_as_the_head():
    submitter, head = RAY_JOB["submitterPodTemplate"]["spec"], GROUPS[0]["template"]["spec"]
    assert submitter["securityContext"] == head["securityContext"]
    assert submitter["containers"][0]["securityContext"] == head["containers"][0]["securityContext"]


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group.get("groupName", "head"))
def test_the_pods_follow_the_schema_of_kubernetes(group):
    pod = {"apiVersion": "v1", "kind": "Pod", **group["template"]}
    assert kubernetes_validate.validate(pod, "1.34", strict=True)
    assert all(isinstance(value, str) for value in group["rayStartParams"].values())


def test_the_ray_job_trains_with_valid_settings_that_its_pods_can_meet(monkeypatch):
    given = {}
    monkeypatch.setattr("greenroom.train", lambda **options: given.update(canonical(options)))
    cli.main(shlex.split(RAY_JOB["entrypoint"])[1:])
    config = validate(given)
    head, learner, actors = (group["template"]["spec"]["containers"][0] for group in GROUPS)
    assert config.mirror and config.auto_resume and RAY_JOB["backoffLimit"]
    assert config.device == "gpu" and learner["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert config.actors <= GROUPS[2]["replicas"] * int(actors["resources"]["limits"]["cpu"])
    assert {"name": "greenroom", "containerPort": config.metrics_port} in head["ports"]


def test_the_pod_monitor_follows_its_schema_and_finds_the_pods():
    manifest = yaml_files.read_mapping(DEPLOY / "kubernetes/podmonitor.yaml")
    # The model drops any field that it does not know.
    known = PodMonitor.model_validate(manifest).model_dump(mode="json", by_alias=True, exclude_unset=True)
    assert known == manifest
    for group in GROUPS:
        assert group["template"]["metadata"]["labels"] == manifest["spec"]["selector"]["matchLabels"]
    ours, rays = manifest["spec"]["podMetricsEndpoints"]
    ports = {port["name"] for port in GROUPS[0]["template"]["spec"]["containers"][0]["ports"]}
    assert {ours["port"], rays["port"]} <= ports
    assert rays["authorization"]["credentials"]["name"] == CLUSTER["authOptions"]["secretName"]


def test_the_launcher_accepts_its_config():
    config = launcher.prepare_config(yaml_files.read_mapping(DEPLOY / "ray-cluster.yaml"))
    launcher.validate_config(config)
    assert all("22.04" in kind["node_config"]["ImageId"] for kind in config["available_node_types"].values())
    assert any("constraints.txt" in command for command in config["worker_setup_commands"])


def test_shellcheck_passes():
    require("shellcheck")
    scripts = [
        *REPOSITORY.glob("scripts/cluster/*"),
        *REPOSITORY.glob("scripts/check_[ip]*"),
        DEPLOY / "slurm/train.sbatch",
        REPOSITORY / ".ci/install-tools",
    ]
    check = subprocess.run(["shellcheck", "-x", *scripts], cwd=REPOSITORY, capture_output=True, text=True)
    assert check.returncode == 0, check.stdout
