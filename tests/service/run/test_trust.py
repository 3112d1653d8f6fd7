"""A shared run folder cannot have its reader run what it likes."""

import shutil

import pytest
from running import Command

import greenroom
from greenroom.core import yaml_files
from greenroom.learner import checkpoints
from greenroom.storage.run_folder import RunFolder

SMALL = {"steps": 100, "num_envs": 4, "unroll_length": 8, "hidden": [8], "serial": True, "metrics_port": 0}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return greenroom.train("CartPole-v1", run_dir=tmp_path_factory.mktemp("trust") / "run", **SMALL).run_dir


@pytest.fixture
def shared(original, tmp_path):
    def forge(graphs=None, **config):
        folder = RunFolder(shutil.copytree(original, tmp_path / "shared", dirs_exist_ok=True))
        checkpoint = folder.latest_checkpoint()
        forged = checkpoint._replace(
            config=checkpoint.config | config, graphs=graphs(checkpoint.graphs) if graphs else {}
        )
        checkpoints.write(folder.checkpoints, forged)
        folder.config_file.unlink()
        return folder.path

    return forge


@pytest.mark.parametrize(
    "config",
    [
        {"env": "os:mkdir", "env_kwargs": {"path": "mark"}},
        {"env": "numpy:save", "env_kwargs": {"file": "mark", "arr": 1}},
        {"env": "running:os.mkdir", "env_kwargs": {"path": "mark"}},
        {"env": "running:Path", "env_kwargs": {}},
        {"env": "greenroom.api:train", "env_kwargs": {"env": "CartPole-v1", "run_dir": "mark"}},
        {"env": "keras.layers:TFSMLayer", "env_kwargs": {"filepath": "mark"}},
        {"env": "this:Zen-v0"},
        {"wrappers": ["builtins:print"]},
        {"wrappers": ["os.system"]},
        {"encoder": "os:getcwd"},
    ],
    ids=str,
)
def test_nothing_but_classes_of_the_kind_and_own_code_is_called(shared, config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = shared(**config)
    for use in (
        lambda: greenroom.evaluate(folder),
        lambda: greenroom.resume(folder, steps=999),
        lambda: greenroom.resolve_config(init_from=folder),
    ):
        with pytest.raises(greenroom.UsageError, match="The run would call .* greenroom trust DIR NAME"):
            use()
    assert not list(tmp_path.glob("mark*"))


def test_an_edit_of_config_yaml_is_trusted_no_more(shared):
    folder = shared()
    (folder / "config.yaml").write_text(yaml_files.render({"wrappers": ["builtins:print"]}))
    with pytest.raises(greenroom.UsageError, match="would call 'builtins:print'"):
        greenroom.resume(folder, steps=999)


@pytest.mark.parametrize(("name", "inside"), [("planted:Env", True), ("shared.planted:Env-v0", False)])
def test_code_inside_the_folder_is_never_imported(shared, tmp_path, name, inside):
    folder = shared(env=name)
    (folder / "planted.py").write_text(f"open({str(tmp_path / 'mark')!r}, 'w')")
    with Command("eval", folder, cwd=folder if inside else tmp_path) as command:
        assert command.finish() == 2 and "lies inside a run folder" in command.output
    assert not (tmp_path / "mark").exists()


def test_a_planted_tensorflow_graph_is_not_run(shared):
    folder = shared(lambda graphs: {"act": graphs["act"]._replace(runtime="tensorflow")})
    with pytest.raises(greenroom.UsageError, match="holds a TensorFlow graph"):
        greenroom.load_policy(folder)


def test_what_the_user_has_named_goes_on_working_with_those_keywords_alone(
    shared, train, monkeypatch, tmp_path
):
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "poles.py").write_text(
        "import gymnasium\ndef make(gravity): return gymnasium.make('CartPole-v1')"
    )
    monkeypatch.syspath_prepend(packages)
    name = "poles:make"
    run_dir = train(name, env_kwargs={"gravity": 9}, **SMALL).run_dir
    assert greenroom.resume(run_dir, steps=200).outcome == "steps" and greenroom.evaluate(run_dir)["episodes"]
    with pytest.raises(greenroom.UsageError, match="would call"):
        greenroom.evaluate(shared(env=name, env_kwargs={"gravity": 1}))

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    with pytest.raises(greenroom.UsageError, match="would call"):
        greenroom.evaluate(run_dir)
    assert greenroom.evaluate(run_dir, env=name)["episodes"]
    greenroom.trust(run_dir, name)
    assert greenroom.evaluate(run_dir)["episodes"]
