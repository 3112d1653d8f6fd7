"""Admits the RayJob and its pods on a real Kubernetes API server, under the restricted pod security level.

It needs etcd, kube-apiserver and kubectl, which conda-forge has, and listens only on loopback.
"""

import argparse
import contextlib
import copy
import gzip
import json
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from greenroom.core import yaml_files

RAY_JOB = Path(__file__).parents[1] / "deploy/kubernetes/rayjob.yaml"
ETCD, ETCD_PEERS, API = "http://127.0.0.1:23790", "http://127.0.0.1:23800", "https://127.0.0.1:16443"


def wait_for(kubectl: list[str], *resource: str) -> None:
    deadline = time.monotonic() + 120
    while subprocess.run([*kubectl, "get", *resource], capture_output=True).returncode:
        if time.monotonic() > deadline:
            sys.exit(f"The API server serves no {resource[0]}.")
        time.sleep(1)


@contextlib.contextmanager
def api_server() -> Iterator[list[str]]:
    """Yields the kubectl command for it."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        token, key = secrets.token_hex(), f"{folder}/key"
        Path(folder, "tokens").write_text(f"{token},admin,1,system:masters\n")
        subprocess.run(["openssl", "genrsa", "-out", key], check=True)
        etcd = {"data-dir": f"{folder}/etcd", "listen-peer-urls": ETCD_PEERS}
        etcd |= {"listen-client-urls": ETCD, "advertise-client-urls": ETCD}
        server = {"etcd-servers": ETCD, "cert-dir": folder, "token-auth-file": f"{folder}/tokens"}
        server |= dict.fromkeys(["bind-address", "advertise-address"], "127.0.0.1") | {"secure-port": "16443"}
        server |= dict.fromkeys(["service-account-key-file", "service-account-signing-key-file"], key)
        server |= {"service-account-issuer": API, "service-cluster-ip-range": "10.0.0.0/24"}
        # No controller runs, so there are no endpoints and no service accounts.
        server |= {"endpoint-reconciler-type": "none", "disable-admission-plugins": "ServiceAccount"}
        for program, options in (("etcd", etcd), ("kube-apiserver", server)):
            flags = [f"--{name}={value}" for name, value in options.items()]
            stack.callback(
                stack.enter_context(subprocess.Popen([program, *flags], stderr=subprocess.DEVNULL)).kill
            )
        kubectl = [
            "kubectl",
            f"--server={API}",
            f"--token={token}",
            "--insecure-skip-tls-verify",
            f"--cache-dir={folder}",
        ]
        wait_for(kubectl, "namespace", "default")
        yield kubectl


def cases(job: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each with a part of the refusal that it must get, if any."""
    yield "The RayJob", job, ""
    yield "The same with a misspelt field", job | {"spec": job["spec"] | {"backofLimit": 1}}, "unknown field"
    cluster = job["spec"]["rayClusterSpec"]
    templates = [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]
    for template in (*templates, job["spec"]["submitterPodTemplate"]):
        name = template["spec"]["containers"][0]["name"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": template["spec"]}
        yield f"The pod {name}", pod, ""
    plain = copy.deepcopy(pod)
    del plain["spec"]["securityContext"], plain["spec"]["containers"][0]["securityContext"]
    yield "The submitter as KubeRay would make it", plain, "violates PodSecurity"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crd", type=Path, help="KubeRay's ray.io_rayjobs.yaml, with gzip.")
    crd, failures = gzip.decompress(parser.parse_args().crd.read_bytes()), 0
    with api_server() as kubectl:
        subprocess.run([*kubectl, "create", "-f", "-"], input=crd, check=True)
        wait_for(kubectl, "rayjobs")
        subprocess.run(
            [*kubectl, "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted"],
            check=True,
        )
        for name, manifest, refusal in cases(yaml_files.read_mapping(RAY_JOB)):
            create = [*kubectl, "create", "--dry-run=server", "--validate=strict", "-f", "-"]
            answer = subprocess.run(create, input=json.dumps(manifest), capture_output=True, text=True)
            failures += bool(answer.returncode) != bool(refusal) or refusal not in answer.stderr
            print(f"{name}: {answer.stderr[:160].strip() if answer.returncode else 'admitted'}")
    sys.exit(failures)


if __name__ == "__main__":
    main()
