"""Hosts made of namespaces: each has its own network, name, processes and home, and no way out."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from running import wait_until

REPOSITORY = Path(__file__).parents[2]
# The first process of a host. When its input closes it ends, and the kernel ends all the others.
INIT = """
set -e
hostname "$1"
mount --bind "$2/hosts" /etc/hosts
mount --bind "$2/$1" "$2/home"
mount -t tmpfs none /run
ip link set lo up
echo ready
cat
exit
"""


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            missing = pytest.fail if os.environ.get("CI") else pytest.skip
            missing(f"needs {program}, which .ci/install-tools installs")


def require_root():
    if not hasattr(os, "geteuid") or os.geteuid() != 0:
        pytest.skip("needs root, to make network namespaces")
    require("ip", "unshare", "nsenter")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the right to make namespaces")


class Host:
    def __init__(self, name, address, root):
        self.name, self.address, self.root = name, address, root
        # Every host calls its home by the same path. From outside, its files are in `disk`.
        self.home, self.disk = root / "home", root / name
        self.home.mkdir(exist_ok=True)
        self.disk.mkdir()
        with (root / "hosts").open("a") as names:
            print(f"127.0.0.1 localhost\n{address} {name}", file=names)
        self.environment = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "RAY_TMPDIR": str(self.home),
            "PYTHONUNBUFFERED": "1",
            "LANG": "C.UTF-8",
        }
        self._started = []

    def __enter__(self):
        namespaces = ["--net", "--uts", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self._unshare = subprocess.Popen(
            ["unshare", *namespaces, "bash", "-c", INIT, "init", self.name, self.root],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._unshare.stdout.readline() == b"ready\n"
        (self._init,) = psutil.Process(self._unshare.pid).children()
        return self

    def __exit__(self, *_):
        self._unshare.stdin.close()
        for process in self._started:
            process.wait(60)
        self._unshare.wait(60)
        self._unshare.stdout.close()

    def connect(self, others):
        """Lays a cable from a bridge on this host to each of the others."""
        self.shell(
            f"ip link add lan type bridge && ip addr add {self.address}/24 dev lan && ip link set lan up"
        )
        for other in others:
            cable = ["ip", "link", "add", other.name, "netns", str(self._init.pid), "type", "veth"]
            subprocess.run([*cable, "peer", "lan", "netns", str(other._init.pid)], check=True)
            self.shell(f"ip link set {other.name} master lan up")
            other.shell(f"ip addr add {other.address}/24 dev lan && ip link set lan up")

    def start(self, *command, folder=".", environment=()):
        """Returns the process at once. `process.output()` is what it has printed."""
        log = self.root / f"{self.name}-{len(self._started)}.log"
        enter = ["nsenter", f"--target={self._init.pid}", "--net", "--uts", "--mount", "--pid"]
        with log.open("w") as output:
            process = subprocess.Popen(
                [*enter, "env", "--chdir", self.home / folder, *map(str, command)],
                env=self.environment | dict(environment),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        process.output = log.read_text
        self._started.append(process)
        return process

    def run(self, *command, expect=0, **options):
        """Returns what the command printed."""
        process = self.start(*command, **options)
        assert process.wait(300) == expect, process.output()
        return process.output()

    def shell(self, line):
        return self.run("bash", "-c", line)

    def fetch(self, url, token=None):
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})

        def from_inside():
            # This moves only the calling thread.
            with Path(f"/proc/{self._init.pid}/ns/net").open() as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with without_proxy.open(request, timeout=120) as answer:
                return answer.read().decode()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(from_inside).result()

    def ray_lists(self, kind, token):
        """Nodes or actors, from the API of the dashboard."""
        return json.loads(self.fetch(f"http://127.0.0.1:8265/api/v0/{kind}", token))["data"]["result"][
            "result"
        ]

    def wait_for_port(self, port):
        wait_until(lambda: self.run("ss", "-Hltn", f"sport = {port}"), f"port {port} of {self.name}")

    def processes(self):
        """The command lines of all that runs here."""
        return self.run("ps", "-eww", "-o", "args=").splitlines()
