import os
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from greenroom.placement import dashboard

SERVER = """
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
port = int(sys.argv[1].removeprefix("--port="))
ThreadingHTTPServer(("127.0.0.1", port), SimpleHTTPRequestHandler).serve_forever()
"""


def fetch(address):
    with urllib.request.urlopen(f"{address}/page", timeout=30) as reply:
        return reply.read()


def test_the_first_visitors_start_one_dashboard_which_is_replaced_if_it_dies_and_ends_with_the_run(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page").write_bytes(page := os.urandom(10**6))
    started = []
    with dashboard.on_demand([sys.executable, "-c", SERVER], dict(os.environ), started.append) as address:
        assert not started
        assert list(ThreadPoolExecutor(4).map(fetch, [address] * 4)) == [page] * 4 and len(started) == 1
        psutil.Process(started[0]).kill()
        os.waitid(os.P_PID, started[0], os.WEXITED | os.WNOWAIT)
        assert fetch(address) == page and len(started) == 2
    assert not any(map(psutil.pid_exists, started))


def test_two_runs_get_two_ports_and_a_dashboard_that_cannot_start_hangs_up():
    command = [sys.executable, "-c", "pass"]
    with dashboard.on_demand(command, {}, id) as first, dashboard.on_demand(command, {}, id) as second:
        assert first != second
        with pytest.raises(OSError, match=r"closed|reset"):
            fetch(second)
