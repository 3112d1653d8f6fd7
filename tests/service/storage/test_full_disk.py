import errno
import subprocess
from pathlib import Path

import pytest
from running import training

from greenroom.learner import checkpoints
from greenroom.storage.run_folder import RunFolder

UNSHARE = ("unshare", "--mount", "--propagation", "private")
MOUNT = 'mount -t tmpfs -o size=4m tmpfs "$0"'


@pytest.mark.parametrize("checkpoint_seconds", [0.2, 1000])
def test_a_full_disk_ends_the_run_and_keeps_its_checkpoints(tmp_path, checkpoint_seconds):
    if subprocess.run(["sh", "-c", f"{' '.join(UNSHARE)} sh -c '{MOUNT}' {tmp_path}"]).returncode:
        pytest.skip("needs root, to mount a small disk")
    # The shell outlives the run, and so keeps the disk there to be looked at.
    prefix = (*UNSHARE, "sh", "-c", f'{MOUNT}; "$@"; echo "Exit code $?"; exec sleep 600', tmp_path)
    settings = (
        "--env",
        "CartPole-v1",
        "--serial",
        "--steps",
        1e9,
        "--checkpoint-seconds",
        checkpoint_seconds,
    )
    with training(tmp_path / "run", *settings, prefix=prefix) as run:
        disk = Path(f"/proc/{run.process.pid}/root{tmp_path}")
        run.run_dir = disk / "run"
        run.next_record()

        def has_ended_on_a_full_disk():
            with (disk / "filler").open("ab", buffering=0) as file, pytest.raises(OSError) as caught:
                while True:
                    file.write(bytes(2**16))
            assert caught.value.errno == errno.ENOSPC
            return "Exit code" in run.output

        run.wait_for(has_ended_on_a_full_disk, "the exit")
        *_, message, code = run.output.splitlines()
        assert message.startswith("greenroom: Cannot write") and message.endswith("No space left on device.")
        assert code == "Exit code 1" and "Traceback" not in run.output
        assert [checkpoints.read(path) for path in RunFolder(run.run_dir).checkpoint_files()]
        assert not list(disk.rglob("*.partial"))
