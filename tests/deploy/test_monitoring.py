"""A real Prometheus with the shipped config, beside three live runs, on a host where its ports are free."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.parse
from pathlib import Path

import pytest
from cluster.hosts import REPOSITORY, Host, require, require_root
from running import TESTS, wait_until

from greenroom.core import yaml_files
from greenroom.core.metric_names import FAMILIES

DEPLOY = REPOSITORY / "deploy"
DASHBOARDS = sorted(DEPLOY.glob("grafana/dashboards/*.json"))
ALERTS = yaml_files.read_mapping(DEPLOY / "prometheus/alerts.yml")["groups"][0]["rules"]
TOKEN = "a-token-for-this-test"
DAWDLING = ("--env-kwargs", "{longest_delay: 0.1}")  # It leaves the cores to the others.
LIMITED = ("--cost-limits", "{reward_1: 1e6}")
RUNS = {
    """it's "two" heads (a\\b)""": (
        "--env",
        "envs:TradeOff-v0",
        "--actors",
        2,
        "--eval-seconds",
        5,
        *LIMITED,
    ),
    "replay": ("--env", "envs:Unreliable-v0", *DAWDLING, "--algo", "dqn", "--serial", "--replay-start", 100),
    "game": ("--env", "games:Dawdling", "--self-play", "--serial", "--num-envs", 8, "--pool-steps", 500),
}
ON_RAY = next(iter(RUNS))


@pytest.fixture(scope="module")
def host():
    require_root()
    require("prometheus", "promtool")
    with tempfile.TemporaryDirectory(prefix="gr") as root, Host("monitor", "127.0.1.1", Path(root)) as host:
        shutil.copytree(
            DEPLOY / "prometheus", host.disk / "config", ignore=lambda *_: ["targets", "ray-token"]
        )
        (host.disk / "config/ray-token").write_text(TOKEN + "\n")
        files = ("--config.file=config/prometheus.yml", "--storage.tsdb.path=data")
        host.start("prometheus", *files, "--web.listen-address=127.0.0.1:9090")
        train = ("greenroom", "train", "--steps", "1e9", "--discovery-dir", "config/targets", "--run-dir")
        environment = {"RAY_AUTH_TOKEN": TOKEN, "PYTHONPATH": str(TESTS)}
        runs = [host.start(*train, name, *RUNS[name], environment=environment) for name in RUNS]
        for run in runs:
            wait_until(lambda run=run: "steps," in run.output() or run.poll(), "a run to begin", 300)
            assert run.poll() is None, run.output()
        host.wait_for_port(9090)
        host.greeting = runs[0].output()
        yield host


def prometheus(host, path, **parameters):
    answer = json.loads(
        host.fetch(f"http://127.0.0.1:9090/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
    )
    return answer["data"]


def query(host, expression):
    return [row for row in prometheus(host, "query", query=expression)["result"] if row["value"][1] != "NaN"]


def as_grafana_sends(expression, runs):
    escaped = (re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", run) for run in runs)
    return expression.replace("$__rate_interval", "1m").replace("${run:regex}", f"({'|'.join(escaped)})")


def panel_queries():
    panels = [panel for path in DASHBOARDS for panel in json.loads(path.read_text())["panels"]]
    return [target["expr"] for panel in panels for target in panel.get("targets", [])]


def test_every_panel_has_data(host):
    assert len(panel_queries()) > 30
    for expression in panel_queries():
        wait_until(lambda text=expression: query(host, as_grafana_sends(text, RUNS)), expression)


def test_the_selector_picks_one_run_whatever_its_name(host):
    wait_until(lambda: set(prometheus(host, "label/run/values")) == set(RUNS), "all runs")
    shown = {
        row["metric"]["run"]
        for expression in panel_queries()
        if "greenroom_" in expression
        for row in query(host, as_grafana_sends(expression, [ON_RAY]))
    }
    assert shown == {ON_RAY}


def test_every_target_is_up_and_every_rule_runs(host):
    def jobs_that_are_all_up():
        return {row["metric"]["job"] for row in query(host, "min by (job) (up) == 1")}

    wait_until(lambda: jobs_that_are_all_up() == {"greenroom", "ray"}, "the targets")
    (group,) = prometheus(host, "rules")["groups"]
    assert [rule["name"] for rule in group["rules"]] == [alert["alert"] for alert in ALERTS]
    for alert in ALERTS:
        assert not query(host, alert["expr"]), f"{alert['alert']} holds for a healthy run"
        for metric in set(re.findall(r"greenroom_\w+", alert["expr"])):
            wait_until(lambda metric=metric: query(host, metric), metric)


def test_no_series_belongs_to_one_actor(host):
    """So there are as many with 1,000 actors as with two."""
    wait_until(lambda: query(host, 'ray_actors{Name=~"Actor.*"}'), "Ray's metrics about the actors")
    series = prometheus(host, "series", **{"match[]": '{job=~".+"}'})
    assert not [labels for labels in series if {"pid", "WorkerId"} & set(labels) or "actor-" in str(labels)]
    ours = {name for labels in series if labels["__name__"].startswith("greenroom_") for name in labels}
    assert ours <= {
        "__name__",
        "job",
        "instance",
        "run",
        *(label for family in FAMILIES.values() for label in family.labels.split()),
    }


def test_promtool_accepts_the_config_and_the_metrics(host):
    assert "SUCCESS" in host.run("promtool", "check", "config", "config/prometheus.yml")
    for name in RUNS:
        text = host.fetch(json.loads((host.disk / name / "endpoints.json").read_text())["metrics"])
        assert "greenroom_env_steps_total{run=" in text
        check = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
        assert check.returncode == 0, check.stderr


def test_the_dashboard_of_a_private_ray_lists_the_parts_by_name(host):
    assert "Dashboard: http://127.0.0.1:8265 (log in with the token in" in host.greeting
    assert TOKEN not in host.greeting
    token = (host.disk / ON_RAY / "ray-token").read_text()
    parts = {f"{ON_RAY}/{part}" for part in ("learner", "server", "actor-0", "actor-1")}
    assert {actor["name"] for actor in host.ray_lists("actors", token)} >= parts
    learner = next(actor for actor in host.ray_lists("actors", token) if actor["class_name"] == "Learner")
    log = f"http://127.0.0.1:8265/api/v0/logs/file?actor_id={learner['actor_id']}"
    assert f"{ON_RAY}/learner" in host.fetch(log, token)


def test_the_rule_tests_fire_every_alert():
    require("promtool")
    path = Path(__file__).with_name("alerts_test.yml")
    check = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    assert check.returncode == 0, check.stdout + check.stderr
    cases = [case for test in yaml_files.read_mapping(path)["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == {
        alert["alert"] for alert in ALERTS
    }


def test_the_dashboards_are_what_the_script_makes(tmp_path):
    subprocess.run([sys.executable, REPOSITORY / "scripts/make_dashboards.py", tmp_path], check=True)
    made = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert made == {path.name: path.read_text() for path in DASHBOARDS}, "run scripts/make_dashboards.py"
