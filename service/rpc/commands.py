"""The commands that control a live run, or put a trained policy to use. Each imports its code late."""

import argparse
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from greenroom.core.config import SETTINGS


def add_to(command: Callable[..., argparse.ArgumentParser]) -> None:
    status = command("status", _later("control_client", "status"), "Show how far a run has come.")
    status.add_argument("--json", action="store_true", dest="as_json", help="Print one JSON object.")
    command("checkpoint", _later("control_client", "checkpoint"), "Have a live run save a checkpoint now.")
    command("stop", _later("control_client", "stop"), "Have a live run save a checkpoint and end.")

    serve = command("serve", _later("serving", "serve"), "Answer gRPC calls with a run's policy.")
    serve.add_argument("--port", type=int, metavar="P", help="The port; if not given, a free one.")
    serve.add_argument(
        "--host", help=f"{SETTINGS['grpc_host'].description} [{SETTINGS['grpc_host'].default}]"
    )
    serve.add_argument("--tls-certificate", metavar="FILE", help=SETTINGS["tls_certificate"].description)
    serve.add_argument("--tls-key", metavar="FILE", help=SETTINGS["tls_key"].description)

    exporting = command("export", _export, "Write a run's policy as a model that needs no Greenroom.")
    exporting.add_argument("--format", required=True, choices=("savedmodel", "litert", "onnx"))
    exporting.add_argument("--out", required=True, metavar="PATH", help="The new file or folder.")
    exporting.add_argument(
        "--no-mask", action="store_false", dest="mask", help="Leave out the input action_mask: all is legal."
    )
    for parser in (serve, exporting):
        parser.add_argument("--best", action="store_true", help="Take the best policy, not the latest.")


def export(
    run_dir: str | Path, *, format: str, out: str | Path, best: bool = False, mask: bool = True
) -> str:
    """Writes the greedy policy as savedmodel, litert or onnx. Returns its inputs and outputs, in words."""
    from greenroom.parts import load_tensorflow
    from greenroom.run_folder import RunFolder

    checkpoint = RunFolder.existing(run_dir).latest_checkpoint()
    load_tensorflow()
    from greenroom.learner.export import write

    return write(checkpoint, format, Path(out).expanduser(), best, mask)


def _export(**options: Any) -> None:
    print(export(**options))


def _later(module: str, function: str) -> Callable[..., None]:
    return lambda **options: getattr(importlib.import_module(f"greenroom.rpc.{module}"), function)(**options)
