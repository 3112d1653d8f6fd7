import concurrent.futures
import contextlib
import os
import shutil
import threading

import fsspec
import pytest
from moto.server import ThreadedMotoServer
from running import training

import greenroom
from greenroom.core.errors import RunError, UsageError
from greenroom.core.files import replacing
from greenroom.storage.mirror import Mirror
from greenroom.storage.run_folder import RunFolder
from greenroom.storage.store import Displaced, Store

SETTINGS = {"serial": True, "metrics_port": 0, "num_envs": 4, "unroll_length": 8, "epochs": 1, "hidden": 8}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    nothing = str(tmp_path_factory.mktemp("aws") / "nothing")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": nothing,
            "AWS_SHARED_CREDENTIALS_FILE": nothing,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        storage = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
        storage.mkdir("bucket")
        yield storage
    server.stop()


@pytest.fixture(scope="module")
def pods(s3, tmp_path_factory):
    """One command in two pods that share only the mirror. The second goes further."""
    url = "s3://bucket/it's a [run]"
    job = SETTINGS | {"mirror": url, "auto_resume": True}
    first, second = (
        greenroom.train("CartPole-v1", run_dir=tmp_path_factory.mktemp("pod"), steps=steps, **job)
        for steps in (100, 200)
    )
    return url, first, second


def names(storage, url):
    return sorted(path.rpartition("/")[2] for path in storage.find(f"{url}/checkpoints"))


def local_names(run):
    return [path.name for path in RunFolder(run.run_dir).checkpoint_files()]


def test_a_new_pod_goes_on_from_the_mirror(s3, pods):
    url, first, second = pods
    assert second.history[: len(first.history)] == first.history
    assert second.history[-1]["env_steps"] >= 200
    assert RunFolder(second.run_dir).latest_checkpoint().progress["starts"] == 2
    assert names(s3, url) == local_names(second)


def test_resume_takes_a_url(pods, tmp_path):
    url, _, second = pods
    resumed = greenroom.resume(url, into=tmp_path, steps=200, auto_resume=True)
    assert resumed.history == second.history
    assert resumed.policy.value([0, 0, 0, 0]) == second.policy.value([0, 0, 0, 0])


def test_a_new_run_does_not_take_over_a_mirror(pods, tmp_path):
    with pytest.raises(UsageError, match="already holds a run"):
        greenroom.train("CartPole-v1", run_dir=tmp_path, mirror=pods[0], **SETTINGS)


def test_a_stale_folder_does_not_erase_a_mirror_that_is_ahead(s3, pods):
    url, first, second = pods
    with pytest.raises(RunError, match="ahead of the folder"):
        Mirror(url).upload(RunFolder(first.run_dir))
    assert names(s3, url) == local_names(second)


def test_a_damaged_checkpoint_in_the_mirror_is_replaced(s3, pods):
    url, run = "s3://bucket/damaged", pods[1]
    s3.pipe_file(f"{url}/checkpoints/999999999999.npz", b"cut short")
    Mirror(url).upload(RunFolder(run.run_dir))
    assert names(s3, url) == local_names(run)


def test_a_mirror_does_not_overwrite_the_folder_of_another_run(pods, tmp_path):
    _, first, second = pods
    Mirror("s3://bucket/other").upload(RunFolder(second.run_dir))
    folder = RunFolder(shutil.copytree(first.run_dir, tmp_path / "mine"))
    with pytest.raises(UsageError, match="holds another run"):
        greenroom.train("CartPole-v1", run_dir=folder.path, mirror="s3://bucket/other", auto_resume=True)
    assert folder.history() == first.history


def test_a_mistyped_bucket_is_reported_and_not_made(s3, pods):
    with pytest.raises(RunError, match=r"s3://bukcet/run.*bucket does not exist"):
        Mirror("s3://bukcet/run").upload(RunFolder(pods[1].run_dir))
    assert not s3.exists("bukcet")


def test_a_failed_upload_during_training_only_warns(s3, pods, caplog):
    mirror, folder = Mirror("s3://late/run"), RunFolder(pods[1].run_dir)
    mirror.upload_soon(folder)
    with pytest.raises(RunError):  # Uploads take turns, so this also waits for the first.
        mirror.upload(folder)
    assert "trying again" in caplog.text
    s3.mkdir("late")
    mirror.upload(folder)
    assert mirror.holds_run()


def test_a_folder_on_a_disk_serves_too(pods, tmp_path):
    mirror = Mirror(str(tmp_path / "new" / "copy"))
    assert not mirror.holds_run()
    mirror.upload(RunFolder(pods[1].run_dir))
    assert RunFolder(mirror.url).history() == pods[1].history


@pytest.mark.parametrize(("url", "complaint"), [("s3://bucket/empty", "holds no run"), ("s4://a", "s4")])
def test_a_wrong_url_is_explained(s3, tmp_path, url, complaint):
    with pytest.raises(UsageError, match=complaint):
        greenroom.resume(url, into=tmp_path)


@pytest.fixture(params=["s3", "folder"])
def url(request, s3, tmp_path):
    return f"s3://bucket/{tmp_path.name}" if request.param == "s3" else str(tmp_path / "mirror")


@pytest.fixture
def folder(pods, tmp_path):
    return RunFolder(shutil.copytree(pods[1].run_dir, tmp_path / "run"))


def contents(url):
    storage, root = fsspec.url_to_fs(url, skip_instance_cache=True, use_listings_cache=False)
    return {path: storage.cat_file(path) for path in storage.find(root)}


def downloaded(url, path):
    path.mkdir()
    Mirror(url).download(folder := RunFolder(path))
    return folder


def test_a_displaced_writer_never_writes_again(url, folder, tmp_path):
    (old := Mirror(url)).upload(folder)
    Mirror(url).claim(other := downloaded(url, tmp_path / "other"))
    before = contents(url)
    folder.metrics.append({"env_steps": 999})
    for _ in range(2):
        with pytest.raises(RunError, match="Another run has taken over"):
            old.upload(folder)
    assert contents(url) == before and Mirror(url).holds_same_run(other)


def test_of_runs_that_start_together_only_one_writes(url, folder, tmp_path):
    together = threading.Barrier(4)

    def start(index):
        mirror, own = Mirror(url), RunFolder(tmp_path / str(index))
        own.path.mkdir()
        together.wait()
        with contextlib.suppress(Displaced):
            mirror.claim(own)
        together.wait()
        shutil.copytree(folder.checkpoints, own.checkpoints)
        own.config_file.write_text(str(index))
        try:
            if mirror._store.generation:
                mirror.upload(own)
                return own
        except Displaced:
            return None

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        (winner,) = filter(None, threads.map(start, range(4)))
    assert downloaded(url, tmp_path / "copy").config_file.read_text() == winner.path.name


def test_a_write_to_a_folder_is_whole_or_absent_also_during_a_takeover(tmp_path):
    old, new = Store(str(tmp_path)), Store(str(tmp_path))
    old.claim(1, "run")
    old.write("config.yaml", [b"first"])

    def blocks():
        yield b"second"
        assert old.read("config.yaml") == b"first"
        new.claim(2, "run")

    with pytest.raises(Displaced):
        old.write("config.yaml", blocks())
    assert new.read("config.yaml") == b"first" and not list(tmp_path.glob(".*"))


@pytest.mark.long
def test_a_new_pod_takes_over_from_a_live_one_which_stops(tmp_path):
    mirror = tmp_path / "mirror"
    job = ("--env", "CartPole-v1", "--serial", "--steps", 1e9, "--checkpoint-seconds", 0.3)
    job += ("--mirror", mirror, "--auto-resume")
    with training(tmp_path / "old", *job) as old:
        old.next_record()
        with training(tmp_path / "new", *job) as new:
            assert old.finish() == 1 and "Another run has taken over" in old.output.splitlines()[-1]
            new.endpoints(), new.next_record()
            new.process.terminate()
            new.finish()
    assert RunFolder(mirror).history() == new.history()
    assert RunFolder(mirror).latest_checkpoint().progress["env_steps"] == new.history()[-1]["env_steps"]


def test_only_new_metrics_are_sent_and_a_rewind_is_followed(url, folder, tmp_path, monkeypatch):
    sent, write = [], Store.write

    def counting(store, name, blocks, is_public=False):
        blocks = list(blocks)
        sent.extend(blocks * name.startswith("metrics"))
        write(store, name, blocks, is_public)

    (mirror := Mirror(url)).upload(folder)
    monkeypatch.setattr(Store, "write", counting)
    for steps in (1000, 2000, 3000):
        folder.metrics.append({"env_steps": steps})
        mirror.upload(folder)
    appended = [b'{"env_steps": %d}\n' % steps for steps in (1000, 2000, 3000)]
    assert sent == (appended if "://" in url else [])  # A folder's file is appended to.
    assert downloaded(url, tmp_path / "a").history() == folder.history()

    for index, writer in enumerate([mirror, Mirror(url)]):  # After a learner's death, and in a new process.
        sent.clear()
        folder.metrics.rewind(1000)
        folder.metrics.append({"env_steps": 1500 + index})
        writer.upload(folder)
        assert downloaded(url, tmp_path / str(index)).history() == folder.history()
        assert "://" not in url or sent == [b'{"env_steps": %d}\n' % (1500 + index)]


def test_a_mirror_with_one_metrics_file_and_no_id_resumes(url, folder, tmp_path):
    storage, root = fsspec.url_to_fs(url, skip_instance_cache=True)
    (folder.path / "run-id").unlink()
    if "://" not in url:
        storage.makedirs(f"{root}/checkpoints")
    for path in (folder.config_file, folder.metrics_file, *folder.checkpoint_files()):
        storage.pipe_file(f"{root}/{path.relative_to(folder.path)}", path.read_bytes())
    assert Mirror(url).holds_same_run(folder)
    job = SETTINGS | {"mirror": url, "auto_resume": True, "steps": 300}
    history = greenroom.train("CartPole-v1", run_dir=tmp_path / "pod", **job).history
    assert history[:-1][: len(folder.history())] == folder.history() and history[-1]["env_steps"] >= 300
    assert downloaded(url, tmp_path / "copy").history() == history


def test_a_folders_own_mirror_is_written_only_if_it_holds_that_run(train, folder, tmp_path):
    victim, empty = tmp_path / "victim", tmp_path / "empty"
    own = train("CartPole-v1", steps=50, mirror=str(victim), **SETTINGS)
    before, config = contents(str(victim)), folder.config_file.read_text()
    for target in (victim, own.run_dir, empty):
        lines = [f"mirror: {target}" if line.startswith("mirror:") else line for line in config.split("\n")]
        folder.config_file.write_text("\n".join(lines))
        with pytest.raises(UsageError, match="does not hold this run"):
            greenroom.resume(folder.path, steps=300)
    with pytest.raises(UsageError, match="already holds a run, and not this one"):
        greenroom.resume(folder.path, steps=300, mirror=str(victim))
    greenroom.resume(folder.path, steps=300, mirror="")
    assert contents(str(victim)) == before and not empty.exists()
    assert greenroom.resume(own.run_dir, steps=100).history == RunFolder(victim).history()
    assert greenroom.resume(victim, steps=150).history[-1]["env_steps"] >= 150


def test_settings_are_for_the_owner_alone_wherever_they_are_written(folder, tmp_path):
    umask = os.umask(0o022)
    try:
        Mirror(url := str(tmp_path / "mirror")).upload(folder)
        copies = [folder, RunFolder(url), downloaded(url, tmp_path / "copy")]
        with replacing(tmp_path / "new"):
            assert [path.stat().st_mode & 0o777 for path in tmp_path.glob(".*.partial")] == [0o600]
    finally:
        os.umask(umask)
    for copy in copies:
        assert {path.stat().st_mode & 0o777 for path in (copy.config_file, *copy.checkpoint_files())} == {
            0o600
        }
    assert [copy.metrics_file.stat().st_mode & 0o777 for copy in copies[1:]] == [0o644] * 2
