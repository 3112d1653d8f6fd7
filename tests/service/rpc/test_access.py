import shutil
import subprocess

import grpc
import pytest
from gateway_rig import Client, Rig
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from greenroom import UsageError
from greenroom.protos import greenroom_pb2 as pb
from greenroom.protos.greenroom_pb2_grpc import SimulatorsStub
from greenroom.rpc.access import Access


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("GREENROOM_TOKEN", raising=False)


def test_by_default_it_listens_on_loopback_with_health_and_reflection():
    with Rig() as rig:
        assert rig.address.startswith("127.0.0.1:")
        for service in ("", "greenroom.v1.Simulators"):
            reply = health_pb2_grpc.HealthStub(rig.channel).Check(
                health_pb2.HealthCheckRequest(service=service)
            )
            assert reply.status == reply.SERVING
        reflected = ProtoReflectionDescriptorDatabase(rig.channel)
        assert {"greenroom.v1.Simulators", "greenroom.v1.Actors"} <= set(reflected.get_services())
        assert reflected.FindFileContainingSymbol("greenroom.v1.Actors").package == "greenroom.v1"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "[::]", "", "10.1.2.3", "localhost.example.com"])
def test_beyond_loopback_it_needs_a_token(host, monkeypatch):
    monkeypatch.setenv("GREENROOM_TOKEN", " ")
    with pytest.raises(UsageError, match="needs a token"):
        Access(host).check()
    monkeypatch.setenv("GREENROOM_TOKEN", "sesame")
    Access(host).check()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"grpc_port": 0, "grpc_host": "0.0.0.0"}, "needs a token"),
        ({"grpc_port": 0, "tls_key": "key.pem"}, "needs both"),
        ({"grpc_port": 0, "tls_key": "no.pem", "tls_certificate": "no.pem"}, "no.pem .* No such file"),
        ({"grpc_port": 0, "tls_key": __file__, "tls_certificate": __file__}, "must be a PEM chain"),
        ({"tls_key": "key.pem"}, "do nothing without grpc_port"),
    ],
)
def test_a_run_is_refused_before_it_starts(train, tmp_path, given, words):
    with pytest.raises(UsageError, match=words):
        train("CartPole-v1", **given)
    assert not list(tmp_path.rglob("config.yaml"))


def test_a_token_guards_everything_but_health(monkeypatch):
    monkeypatch.setenv("GREENROOM_TOKEN", "sesame\n")
    with Rig() as rig:
        calls = [
            lambda: rig.simulators.Describe(pb.DescribeRequest()),
            lambda: rig.simulators.Describe(
                pb.DescribeRequest(), metadata=[("authorization", "Bearer sesam")]
            ),
            lambda: Client(rig).step([0]),
            lambda: next(rig.actors.WatchWeights(pb.WatchWeightsRequest())),
            lambda: ProtoReflectionDescriptorDatabase(rig.channel).get_services(),
        ]
        for call in calls:
            with pytest.raises(grpc.RpcError) as caught:
                call()
            assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED and "sesam" not in str(caught.value)
        assert rig.actors.Describe(pb.DescribeRequest(), metadata=[("authorization", "Bearer sesame")]).lag
        reply = health_pb2_grpc.HealthStub(rig.channel).Check(health_pb2.HealthCheckRequest())
        assert reply.status == reply.SERVING


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_with_tls_only_a_client_that_speaks_it_gets_in(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True)
    with Rig(tls_key=key, tls_certificate=certificate) as rig:
        with grpc.secure_channel(
            rig.address, grpc.ssl_channel_credentials(certificate.read_bytes())
        ) as channel:
            assert SimulatorsStub(channel).Describe(pb.DescribeRequest()).mask_size == 3
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            rig.simulators.Describe(pb.DescribeRequest())


def test_a_port_in_use_is_not_shared():
    with Rig() as rig, pytest.raises(UsageError, match=f"Cannot listen on {rig.address}: the port is in use"):
        Rig(grpc_port=rig.address.split(":")[1])
