import os
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from running import training

import greenroom
from greenroom.learner.update import compile_cache
from greenroom.learner.update.programs import Program


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/greenroom/programs"


def compiled(factor=2.0):
    return Program().compile(lambda x: factor * x, [], [tf.ones(3)], use_xla=True).numpy().tolist()


def test_a_later_run_loads_the_update_and_learns_the_same_and_damage_costs_only_time(tmp_path, folder):
    def weights(name):
        sizes = ("--steps", 1024, "--hidden", 8, "--epochs", 1, "--minibatches", 1)
        with training(tmp_path / name, "--env", "CartPole-v1", "--serial", *sizes) as run:
            assert run.finish() == 0
        return greenroom.load_policy(tmp_path / name).weights.vector

    first = weights("cold")
    (archive,) = folder.iterdir()
    written = archive.stat().st_ino
    np.testing.assert_array_equal(weights("warm"), first)
    assert [path.stat().st_ino for path in folder.iterdir()] == [written]

    with zipfile.ZipFile(archive) as opened:
        (name,) = opened.namelist()
    with zipfile.ZipFile(archive, "w") as opened:  # Its checksum is right, so only XLA can refuse it.
        opened.writestr(name, b"no program")
    np.testing.assert_array_equal(weights("refused"), first)
    assert not archive.exists()


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:200] + b"?!?" + data[203:]])
def test_a_damaged_archive_offers_nothing(folder, damage):
    compiled()
    (archive,) = folder.iterdir()
    assert compile_cache._read(archive)
    archive.write_bytes(damage(archive.read_bytes()))
    assert compile_cache._read(archive) == {}


def test_it_is_private_and_a_folder_that_is_not_goes_unused(folder):
    compiled()
    (archive,) = folder.iterdir()
    assert not (folder.stat().st_mode | archive.stat().st_mode) & 0o077
    folder.chmod(0o777)
    assert compiled(3.0) == [3, 3, 3] and list(folder.iterdir()) == [archive]


def test_a_home_that_cannot_be_written_does_no_harm(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    assert compiled() == [2, 2, 2]


def test_the_longest_unused_make_room(folder, monkeypatch):
    compiled()
    (oldest,) = folder.iterdir()
    os.utime(oldest, (0, 0))
    monkeypatch.setattr(compile_cache, "MOST_BYTES", 2.5 * oldest.stat().st_size)
    compiled(3.0), compiled(4.0)
    assert len(list(folder.iterdir())) == 2 and not oldest.exists()
