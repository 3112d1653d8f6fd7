import json
from pathlib import Path

import numpy as np
import pytest

from greenroom import UsageError
from greenroom.core import yaml_files
from greenroom.core.config import Config, canonical, checked

KEYWORDS = {
    "goal": (1, (2, 3.5)),
    "costs": {1: "a", (0, 1): [True, None]},
    "size": np.int8(3),
    "rate": np.float64(0.1),
    "grid": np.eye(2, dtype=np.float32),
    "table": np.arange(600.0).reshape(20, 30),
    "texts": ["no", "None", "(1, 2)", "1e3", "it's (1, 2)", "ü: {", ""],
    "file": Path("maps/a b.txt"),
    "limit": float("inf"),
    "on": 1e-7,
}


def exact(value):
    with np.printoptions(threshold=10**6):
        return repr(value)


def test_keywords_come_back_as_they_were_from_a_checkpoint_and_from_config_yaml():
    config = checked(Config, {"env_kwargs": KEYWORDS, "wrappers": ["a:B", {"a:C": KEYWORDS}]})
    for stored in (json.loads(json.dumps(config.to_dict("json"))), yaml_files.parse(config.to_yaml(), "it")):
        restored = checked(Config, stored)
        assert exact(restored.env_kwargs) == exact(config.env_kwargs) == exact(KEYWORDS)
        assert exact(restored.wrapper_calls) == exact([("a:B", {}), ("a:C", KEYWORDS)])


MEANT = {"slippery": False, "on": True, "map": None, "goal": (1, 2), "language": "no", "name": "none"}


@pytest.mark.parametrize(
    "text",
    [
        "{slippery: no, on: Yes, map: None, goal: (1, 2), language: 'no', name: none}",
        "{'slippery': False, 'on': True, 'map': None, 'goal': (1,2), 'language': 'no', 'name': 'none'}",
        '{slippery: OFF, on: on, map: null, goal: !!python/tuple [1, 2], language: "no", name: none}',
    ],
)
def test_a_flag_reads_as_it_was_meant(text):
    assert exact(checked(Config, {"env_kwargs": text}).env_kwargs) == exact(MEANT)


def test_a_file_reads_as_it_was_meant_and_other_settings_keep_their_text():
    lines = ["slippery: no", "on: yes", "map: None", "goal: (1, 2)", "language: 'no'", "name: none"]
    config = checked(
        Config, canonical(yaml_files.parse("\n  ".join(["run_dir: no\nenv-kwargs:", *lines]), "it"))
    )
    assert exact(config.env_kwargs) == exact(MEANT) and config.run_dir == "no"
    with pytest.raises(UsageError, match=r"write a tuple as !tuple \[1, 2\]"):
        yaml_files.parse("env_kwargs: {goal: (1, 2)}", "it")


@pytest.mark.parametrize("value", [print, np.zeros(10**6), np.array([None])])
def test_what_a_run_folder_cannot_hold_is_refused_without_showing_the_rest(value):
    with pytest.raises(UsageError, match="Pass a function that makes the environment") as refusal:
        checked(Config, {"env_kwargs": {"password": "sesame", "it": value}})
    assert "sesame" not in str(refusal.value)
