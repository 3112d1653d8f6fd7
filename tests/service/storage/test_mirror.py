import shutil

import fsspec
import pytest
from moto.server import ThreadedMotoServer

import greenroom
from greenroom.core.errors import RunError, UsageError
from greenroom.storage.mirror import Mirror
from greenroom.storage.run_folder import RunFolder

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
