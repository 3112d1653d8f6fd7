"""One cluster from the launch scripts, which the tests of this file take through its life in order."""

import json
import re
import shlex
import subprocess
from types import SimpleNamespace

import pytest
from cluster.hosts import REPOSITORY, require
from running import Command, wait_until

SCRIPTS = REPOSITORY / "scripts/cluster"
SMALL_STORE = ("--object-store-memory", 100_000_000)
# Ray gives a silent host about a minute. The test has less patience.
QUICK_CHECKS = {
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    "RAY_health_check_failure_threshold": "3",
}
RUN = """it's "a" $run"""
# Only the head has it and its data. A host that is told to dawdle keeps the run from ending too soon.
USERS_MODULE = """
import os, pathlib, socket, time
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Pole(CartPoleEnv):
    def __init__(self):
        super().__init__()
        assert pathlib.Path(__file__).with_name("pole.csv").read_text() == open("pole.csv").read() == "1"
        self.dawdles = pathlib.Path.home().joinpath("dawdle").exists()
        pathlib.Path.home().joinpath("visible-gpus").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", "all"))

    def step(self, action):
        if self.dawdles:
            time.sleep(0.002)
        return super().step(action)

gymnasium.register("CartPole-v7", "my_pole:Pole", max_episode_steps=500)
"""


@pytest.fixture(scope="module")
def ssh(hosts):
    """Starts sshd on the workers, and returns the variable that lets the scripts reach them."""
    require("ssh", "sshd", "ssh-keygen")
    head, *workers = hosts
    key = head.root / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for worker in workers:
        options = [f"AuthorizedKeysFile={key}.pub", "StrictModes=no", "PasswordAuthentication=no"]
        options.append(f"SetEnv=HOME={worker.home} RAY_TMPDIR={worker.home}")
        sshd = ["-f", "/dev/null", "-h", str(key), *(f"-o{option}" for option in options)]
        worker.shell(f'mkdir /run/sshd && "$(command -v sshd)" {shlex.join(sshd)}')
        worker.wait_for_port(22)
    trust = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR"
    return {"GREENROOM_SSH": f"ssh -F /dev/null -i {key} {trust}"}


@pytest.fixture(scope="module")
def cluster(hosts):
    """The head, which claims a GPU for the learner and offers actors no CPU. It has the user's project."""
    head = hosts[0]
    resources = ("--num-cpus", 0, "--num-gpus", 1, *SMALL_STORE)
    head.greeting = head.run(
        SCRIPTS / "head", "--node-ip-address", head.address, *resources, environment=QUICK_CHECKS
    )
    head.token = (head.disk / ".ray/auth_token").read_text()
    (head.disk / "my project").mkdir()
    (head.disk / "my project/my_pole.py").write_text(USERS_MODULE)
    (head.disk / "my project/pole.csv").write_text("1")
    return head


def join(head, worker, ssh):
    head.run(SCRIPTS / "join", worker.name, "--", "--num-cpus", 2, *SMALL_STORE, environment=ssh)


def living_parts(head):
    """The host of each living actor of Ray, by name, as the dashboard's API has it."""
    nodes, actors = (head.ray_lists(kind, head.token) for kind in ("nodes", "actors"))
    addresses = {node["node_id"]: node["node_ip"] for node in nodes}
    return {actor["name"]: addresses[actor["node_id"]] for actor in actors if actor["state"] == "ALIVE"}


def test_the_head_says_how_to_log_in_and_admits_nobody_without_the_token(cluster):
    assert f"Address: {cluster.address}:6379" in cluster.greeting
    assert "Dashboard: http://127.0.0.1:8265 (log in with the token in" in cluster.greeting
    assert cluster.token not in cluster.greeting
    with pytest.raises(OSError, match="401"):
        cluster.ray_lists("nodes", token=None)
    assert "already started" in cluster.run(SCRIPTS / "head", expect=1)


def test_runs_that_cannot_start_say_why(hosts, cluster):
    head, outsider, _ = hosts
    train = ("greenroom", "train", "--env", "CartPole-v1", "--cluster-timeout", 1, "--address")
    address = f"{head.address}:6379"
    attempts = {
        "The cluster had no": head.start(*train, "auto"),
        "Connection refused": head.start(*train, f"{head.address}:1"),
        "token is missing or incorrect": head.start(*train, address, environment={"RAY_AUTH_TOKEN": "wrong"}),
        "not a node": outsider.start(*train, address, environment={"RAY_AUTH_TOKEN": head.token}),
        "cannot reach the head": outsider.start(
            SCRIPTS / "join", environment={"RAY_ADDRESS": f"{head.address}:1", "RAY_AUTH_TOKEN": head.token}
        ),
    }
    for complaint, attempt in attempts.items():
        assert attempt.wait(180) in (1, 2)
        assert complaint in attempt.output() and "Traceback" not in attempt.output()


def test_cartpole_is_solved_while_one_host_is_cut_off_and_another_joins(hosts, cluster, ssh):
    head, first, second = hosts
    (first.disk / "dawdle").touch()
    join(head, first, ssh)
    settings = ("--env", "my_pole:CartPole-v7", "--actors", 2, "--steps", "1e6", "--stop-at-return", 475)
    job = head.start(SCRIPTS / "submit", RUN, *settings, "--learning-rate", 1e-3, folder="my project")
    folder = head.disk / "runs" / RUN

    def history():
        lines = (folder / "metrics.jsonl").read_text() if (folder / "metrics.jsonl").exists() else ""
        return [json.loads(line) for line in lines.split("\n")[:-1]]

    def wait_for_record(condition, what):
        wait_until(lambda: job.poll() is not None or any(map(condition, history())), what, 300)
        assert any(map(condition, history())), job.output()

    wait_for_record(lambda record: record["live_actors"] == 2 and record["updates"], "the first update")
    placed = {f"{RUN}/learner": head, f"{RUN}/server": head, f"{RUN}/actor-0": first, f"{RUN}/actor-1": first}
    assert living_parts(head).items() >= {name: host.address for name, host in placed.items()}.items()
    assert not [line for host in hosts for line in host.processes() if head.token in line]

    head.shell(f"ip link set {first.name} down")
    before_the_cut = history()[-1]
    join(head, second, ssh)
    wait_for_record(lambda record: record["restarts"]["actor"], "the loss to be noticed")
    assert job.wait(400) == 0, job.output()

    last = history()[-1]
    assert (before_the_cut["return_mean"] or 0) < 475 <= last["return_mean"]
    assert last["restarts"]["actor"] >= 2 and last["restarts"]["learner"] == 0
    assert [(worker.disk / "visible-gpus").read_text() for worker in (first, second)] == ["", ""]
    assert list(folder.glob("checkpoints/*.npz"))
    assert not (second.disk / "runs").exists()
    assert head.token not in job.output()


@pytest.mark.long
def test_two_learners_and_aggregators_outlive_a_host_in_a_job_with_modules_of_its_own(hosts, cluster, ssh):
    head, first, second = hosts
    head.shell(f"ip link set {first.name} up && ip neigh flush all")
    (first.disk / "dawdle").unlink(missing_ok=True)
    wait_until(lambda: not any("raylet" in line for line in first.processes()), "the lost node to end")
    for worker in (first, second):
        if not any("raylet" in line for line in worker.processes()):
            join(head, worker, ssh)
    (head.disk / "helper").mkdir()
    (head.disk / "helper/__init__.py").write_text("def idle(run): pass")
    (head.disk / "my project/my_pole.py").write_text("import helper" + USERS_MODULE)
    login = {"RAY_AUTH_MODE": "token", "RAY_ADDRESS": "http://127.0.0.1:8265"}
    run = f"--actors 4 --learners 2 --aggregate --steps 1e9 --run-dir {head.home}/wide"
    job = head.start(
        *("ray", "job", "submit", "--runtime-env-json", '{"py_modules": ["helper"]}', "--", "bash", "-c"),
        f"cd '{head.home}/my project' && greenroom train --env my_pole:CartPole-v7 {run}",
        environment=login,
    )
    history = Command.history.__get__(SimpleNamespace(run_dir=head.disk / "wide"))

    def wait_for_record(condition, what):
        wait_until(lambda: job.poll() is not None or any(map(condition, history())), what, 400)
        assert any(map(condition, history())), job.output()

    wait_for_record(lambda record: record["live_actors"] == 4 and record["updates"], "the first update")
    placed = living_parts(head)
    assert {placed[name] for name in placed if "wide/aggregator" in name} == {first.address, second.address}
    assert "from " + str(head.home / "my project") + ": my_pole.py, pole.csv" in job.output()

    (lost,) = [host for host in (first, second) if host.address == placed["wide/learner-1"]]
    head.shell(f"ip link set {lost.name} down")
    wait_for_record(
        lambda record: record["restarts"]["learner"] and record["live_actors"] == 2 and "loss" in record,
        "it to go on",
    )
    head.shell(f"ip link set {lost.name} up")
    (submission,) = re.findall(r"Job '(\w+)' submitted", job.output())
    head.run("ray", "job", "stop", submission, environment=login)


def test_down_stops_what_the_scripts_started_and_nothing_else(hosts, cluster, ssh):
    head, first, second = hosts
    # It looks like Ray to a search by name, and has the id of a node that ended long ago.
    head.start("bash", "-c", "echo $$ >bystander && exec -a raylet sleep 600")
    wait_until(lambda: "raylet 600" in head.processes(), "the bystander")
    head.shell("echo 'another boot' >.greenroom/cluster/head/$(cat bystander).pid")
    head.shell(f"ip link set {first.name} up && ip neigh flush all")

    head.run(SCRIPTS / "down", environment=ssh)

    def rays():
        return [
            line for host in hosts for line in host.processes() if "ray" in line.split()[0] or "/ray" in line
        ]

    wait_until(lambda: rays() == ["raylet 600"], "only the bystander to be left")
    assert not [path for host in (head, first, second) for path in host.disk.glob(".greenroom/**/token")]


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        (["join"], "No head was started"),
        (["join", "--num-cpus", "2"], "go after --"),
        (["submit", "--env", "CartPole-v1"], "submit RUN_DIR"),
        (["submit", "pole", "--run-dir=here"], "Leave out --run-dir"),
    ],
)
def test_a_wrong_call_is_explained(tmp_path, command, complaint):
    environment = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    result = subprocess.run(
        [SCRIPTS / command[0], *command[1:]], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1 and complaint in result.stderr
