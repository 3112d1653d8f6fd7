"""Keeps the start-up banners of native libraries, which no setting turns off, from the user's terminal."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def native_logs_hidden() -> Iterator[None]:
    """Holds back what is written to standard error, and shows it only if the block fails."""
    # TensorFlow reads this when it loads. It logs harmless fallbacks as errors, and raises the real ones.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)
