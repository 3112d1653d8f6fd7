import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from greenroom.learner import tensorflow_setup

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The networks here are tiny, so more threads only slow them.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
os.environ.setdefault("RAY_worker_niceness", "0")
os.environ["CUDA_VISIBLE_DEVICES"] = ""
with tensorflow_setup.importing():  # So that a test which imports TensorFlow gets it as a run has it.
    pass


@pytest.fixture(autouse=True, scope="session")
def private_state(tmp_path_factory):
    """Keeps what the tests' runs name and compile out of the user's own folders."""
    base = tmp_path_factory.getbasetemp()  # Parallel workers share what they compile.
    os.environ["XDG_CACHE_HOME"] = str(
        (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    )
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def train(tmp_path):
    """greenroom.train in this process, each run in a folder of its own."""
    import greenroom

    def run(env, **settings):
        folder = Path(tmp_path, f"run-{len(list(tmp_path.glob('run-*')))}")
        return greenroom.train(env, **{"serial": True, "run_dir": folder, "metrics_port": 0} | settings)

    return run
