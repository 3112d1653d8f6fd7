import contextlib
import json

import grpc
import pytest
from gateway_rig import make_job

from greenroom import UsageError
from greenroom.cli import control_client
from greenroom.monitoring.live_run import LiveRun
from greenroom.protos import greenroom_pb2 as pb
from greenroom.protos.greenroom_pb2_grpc import ControlStub
from greenroom.rpc import control
from greenroom.storage.run_folder import RunFolder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("GREENROOM_TOKEN", raising=False)
    (tmp_path / "checkpoints").mkdir()
    return RunFolder(tmp_path)


@contextlib.contextmanager
def live(folder):
    run = LiveRun()
    run.show({"env_steps": 9, "updates": 1})
    with folder.locked(), control.serving(run, make_job("plain").config, folder) as address:
        folder.announce_endpoints({"control": address}, None)
        yield run, address


def test_without_a_token_control_needs_the_owners_file(folder, capsys):
    folder.metrics.append({"env_steps": 5, "updates": 1})
    with live(folder) as (run, address), grpc.insecure_channel(address) as channel:
        for metadata in ([], [("authorization", "Bearer ")]):
            refusal = ControlStub(channel).Stop.future(pb.StopRequest(), metadata=metadata)
            assert refusal.code() == grpc.StatusCode.UNAUTHENTICATED
        assert folder.control_token_file.stat().st_mode & 0o777 == 0o600
        control_client.status(folder.path)
        assert capsys.readouterr().out.startswith("Running: 9 steps")

        folder.control_token_file.unlink()  # As for a user who cannot read it.
        control_client.status(folder.path)
        assert capsys.readouterr().out.startswith("Running: 5 steps")
        with pytest.raises(UsageError, match="Only the user who started the run"):
            control_client.stop(folder.path)
        assert not run.is_stop_requested


def test_the_users_token_replaces_that_of_a_killed_run(folder, monkeypatch, capsys):
    monkeypatch.setenv("GREENROOM_TOKEN", "sesame")
    folder.control_token_file.write_text("stale")
    with live(folder):
        assert not folder.control_token_file.exists()
        control_client.status(folder.path)
    assert capsys.readouterr().out.startswith("Running: 9 steps")


@pytest.mark.parametrize(
    "address", ["192.0.2.1:80", "127.0.0.1.example.com:80", "ipv4:127.0.0.1:1,192.0.2.1:1", "unix:/x", 5]
)
def test_a_shared_folder_cannot_have_the_token_sent_elsewhere(folder, monkeypatch, address):
    monkeypatch.setattr(grpc, "insecure_channel", lambda *_: pytest.fail("it would connect"))
    folder.endpoints_file.write_text(json.dumps({"control": address}))
    with folder.locked(), pytest.raises(UsageError, match="names no control port on 127.0.0.1"):
        control_client.stop(folder.path)


def test_a_link_is_not_taken_for_the_token(folder):
    (folder.path / "secret").write_text("sesame")
    folder.control_token_file.symlink_to("secret")
    assert (folder.read_word("secret"), folder.read_word("control-token")) == ("sesame", "")
