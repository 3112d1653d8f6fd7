"""The commands that control a live run, or serve a trained policy. Each imports its code late."""

import argparse
import importlib
from collections.abc import Callable

from greenroom.cli.flags import BEST_HELP
from greenroom.core.config import Common


def add_to(command: Callable[..., argparse.ArgumentParser]) -> None:
    status = command("status", _later("cli.control_client", "status"), "Show how far a run has come.")
    status.add_argument("--json", action="store_true", dest="as_json", help="Print one JSON object.")
    command(
        "checkpoint", _later("cli.control_client", "checkpoint"), "Have a live run save a checkpoint now."
    )
    command("stop", _later("cli.control_client", "stop"), "Have a live run save a checkpoint and end.")

    serve = command("serve", _later("serving", "serve"), "Answer gRPC calls with a run's policy.")
    serve.add_argument("--port", type=int, metavar="P", help="The port; if not given, a free one.")
    serve.add_argument(
        "--host",
        help=f"{Common.model_fields['grpc_host'].description} [{Common.model_fields['grpc_host'].default}]",
    )
    serve.add_argument(
        "--tls-certificate", metavar="FILE", help=Common.model_fields["tls_certificate"].description
    )
    serve.add_argument("--tls-key", metavar="FILE", help=Common.model_fields["tls_key"].description)
    serve.add_argument("--agent", metavar="NAME", help="In a game, the agent for calls that name none.")
    serve.add_argument("--best", action="store_true", help=BEST_HELP)


def _later(module: str, function: str) -> Callable[..., None]:
    return lambda **options: getattr(importlib.import_module(f"greenroom.{module}"), function)(**options)
