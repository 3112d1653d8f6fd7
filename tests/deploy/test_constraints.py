import importlib.metadata
import platform

from cluster.hosts import REPOSITORY
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name


def test_pip_accepts_every_pin():
    """uv, which makes the pins, ignores a package's upper bound on Python, and pip does not."""
    lines = (REPOSITORY / "constraints.txt").read_text().splitlines()
    pinned = {Requirement(line).name for line in lines if not line.startswith("#")}
    bounds = {
        package.name: SpecifierSet(package.metadata.get("Requires-Python") or "")
        for package in importlib.metadata.distributions()
        if canonicalize_name(package.name) in pinned
    }
    assert len(bounds) > 100
    assert not [name for name in bounds if platform.python_version() not in bounds[name]]
