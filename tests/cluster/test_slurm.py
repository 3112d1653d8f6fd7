"""The batch script under a real Slurm of two nodes, which share no files."""

import json

import pytest
from cluster.hosts import REPOSITORY, require
from running import wait_until

CONFIG = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
NodeName=head,worker-a CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""
# Notes where it runs, and reaches the other node only if Greenroom ships it.
USERS_MODULE = """
import pathlib
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Pole(CartPoleEnv):
    def step(self, action):
        pathlib.Path.home().joinpath("stepped").touch()
        return super().step(action)

gymnasium.register("Pole-v0", "my_pole:Pole")
"""


@pytest.mark.long
def test_a_job_trains_on_two_nodes_and_saves_and_requeues_near_its_limit(hosts):
    require("slurmctld", "slurmd", "sbatch")
    head, worker, _ = hosts
    (head.root / "slurm.conf").write_text(CONFIG.format(home=head.home))
    (head.root / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    for node in (head, worker):
        node.environment["SLURM_CONF"] = str(head.root / "slurm.conf")
        node.shell("mkdir state spool")
        node.start("slurmd", "-D")
    head.start("slurmctld", "-D")
    head.wait_for_port(6817)
    wait_until(lambda: head.run("sinfo", "-h", "-o", "%D %T") == "2 idle\n", "Slurm's nodes")

    (head.disk / "my_pole.py").write_text(USERS_MODULE)
    script = REPOSITORY / "deploy/slurm/train.sbatch"
    settings = ("--env", "my_pole:Pole-v0", "--actors", 1, "--steps", "1e9")
    job = head.run("sbatch", "--parsable", script, "my run", *settings).strip()
    log, folder = head.disk / f"slurm-{job}.out", head.disk / "my run"

    def is_running():
        return head.run("squeue", "-h", "-o", "%T") in ("PENDING\n", "RUNNING\n")

    wait_until(lambda: not is_running() or (worker.disk / "stepped").exists(), "an actor to step", 300)
    assert (worker.disk / "stepped").exists(), head.shell("cat slurm-*")
    wait_until(lambda: '"loss"' in (folder / "metrics.jsonl").read_text(), "an update")

    head.run("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: "Restarts=1" in head.run("scontrol", "show", "job", job), "the requeue")
    assert "Stopped after" in log.read_text()
    steps = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["env_steps"]
    assert (folder / f"checkpoints/{steps:012}.npz").exists() and steps
    wait_until(
        lambda: not [line for line in head.processes() + worker.processes() if "raylet" in line], "Ray's end"
    )
