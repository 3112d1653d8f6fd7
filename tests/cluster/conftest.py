import contextlib
import tempfile
from pathlib import Path

import pytest
from cluster.hosts import Host, require_root


@pytest.fixture(scope="module")
def hosts():
    """A head and two workers on one bridge."""
    require_root()
    # Ray's sockets need a short path, so pytest's own folders will not do.
    with tempfile.TemporaryDirectory(prefix="gr") as root, contextlib.ExitStack() as stack:
        head, *workers = (
            stack.enter_context(Host(name, f"10.77.0.{number}", Path(root)))
            for number, name in enumerate(("head", "worker-a", "worker-b"), 1)
        )
        head.connect(workers)
        yield head, *workers
