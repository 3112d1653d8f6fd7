import threading

import pytest
import tensorflow as tf

from greenroom import RunError
from greenroom.monitoring.tensorboard import EventFile


def test_events_are_there_at_once_and_names_stay_text(tmp_path):
    threads = threading.active_count()
    EventFile(tmp_path / "events", 10).write({"env_steps": 20, "loss": {"größe (m)@0.5": 1.5, "\ud800": 2}})
    (path,) = (tmp_path / "events").iterdir()
    version, start, event = tf.compat.v1.train.summary_iterator(str(path))
    assert (version.file_version, start.step, start.session_log.status) == ("brain.Event:2", 11, 1)
    values = {value.tag: value.simple_value for value in event.summary.value}
    assert (event.step, values) == (20, {"env_steps": 20, "loss/größe (m)@0.5": 1.5, "loss/\\ud800": 2})
    assert threading.active_count() <= threads


def test_a_failed_write_is_explained(tmp_path):
    events = EventFile(tmp_path, 0)
    (path,) = tmp_path.iterdir()
    path.unlink()
    path.mkdir()
    with pytest.raises(RunError, match="Cannot write .*tfevents.*: Is a directory"):
        events.write({"env_steps": 1})
