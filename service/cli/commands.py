"""The subcommands and their arguments."""

import argparse
import contextlib
import importlib.metadata
import io
import json
import os
import re
import signal
import sys
import textwrap
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

import greenroom
from greenroom.cli import rpc_commands
from greenroom.cli.flags import BEST_HELP, add_settings, hint
from greenroom.core import own_code, yaml_files
from greenroom.core.config import Config, canonical, checked
from greenroom.core.errors import GreenroomError, UsageError
from greenroom.learner import tensorflow_setup
from greenroom.learner.algorithms import registry
from greenroom.monitoring.comparison import comparison_table
from greenroom.run import clock, resolving, trust
from greenroom.storage.run_folder import RunFolder


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # So that -1e-3 is a value, as -0.001 is.

    def error(self, message: str) -> typing.NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the locale cannot spell must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        tensorflow_setup.own_the_process()
    words = list(sys.argv[1:] if arguments is None else arguments)
    # Within a run folder, which may be a stranger's, only a module that the user has named is looked for.
    if not trust.is_inside_a_run(Path.cwd()) or any(":" in word for word in words):
        own_code.search_working_folder()
    try:
        fields = resolving.fields_of() | _own_settings(words)
        known, unknown = _parser(fields).parse_known_args(words)
        for word in unknown:
            raise UsageError(f"Unknown argument {word!r}.{hint(word, fields)}")
        options = vars(known)
        with clock.counting_from_the_process() if arguments is None else contextlib.nullcontext():
            options.pop("command")(**options)
    except GreenroomError as error:
        print(f"greenroom: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _own_settings(words: Sequence[str]) -> dict[str, FieldInfo]:
    """The flags of the user's own algorithm, which a flag, a file or an earlier run names."""
    if not words or words[0] not in ("train", "config", "resume", "tune"):
        return {}
    parser = Parser(prog=f"greenroom {words[0]}", add_help=False)
    for name in ("--algo", "--config", "--init-from"):
        parser.add_argument(name)
    found, rest = parser.parse_known_args(words[1:])
    given = vars(found)
    if "config" in given:
        given = canonical(yaml_files.read_mapping(Path(given.pop("config")))) | given
    earlier = rest if words[0] == "resume" else [str(given.get("init_from") or "")]
    for folder in (RunFolder(word) for word in earlier if word and "algo" not in given):
        if os.path.isfile(folder.config_file):  # noqa: PTH113 (The word may be too long for a path.)
            named = {"algo": folder.read_config().get("algo", "ppo")}
            trust.check(checked(Config, named), ["algo"])
            return resolving.fields_of(resolving.algorithm_of(named))
    return resolving.fields_of(resolving.algorithm_of(given))


def _parser(fields: Mapping[str, FieldInfo]) -> Parser:
    parser = Parser(prog="greenroom", description=greenroom.__doc__)
    parser.add_argument("--version", action="version", version=importlib.metadata.version("greenroom"))
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(name: str, run: Any, description: str, takes_run: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=description, description=description, usage=f"%(prog)s {'DIR ' * takes_run}[options]"
        )
        added.set_defaults(command=run)
        if takes_run:
            added.add_argument("run_dir", metavar="DIR", help="The run folder, or one of its checkpoints.")
        return added

    train = command("train", lambda **options: greenroom.train(**options), "Train a policy.", takes_run=False)
    config = command("config", _show_config, "Print the settings that train would use.", takes_run=False)
    tune = command("tune", _tune, "Search for the settings that learn the task best.", takes_run=False)
    tune.add_argument("--space", metavar="FILE.yaml", help="What to search; if not given, what matters most.")
    tune.add_argument(
        "--trials", metavar="N", help="How many, or for pbt its population. [20, or as time allows; 8]"
    )
    tune.add_argument(
        "--scheduler", choices=("asha", "pbt", "none"), help="What becomes of weak trials. [asha]"
    )
    for starting in (train, config, tune):
        starting.epilog = (
            "Flags win over the file, the file over the preset, and the preset over the defaults here."
        )
        starting.add_argument("--config", metavar="FILE.yaml", help="A file with any of the settings below.")
        add_settings(starting, fields)

    resume = command(
        "resume", lambda **options: greenroom.resume(**options), "Go on from a run's last checkpoint."
    )
    add_settings(resume, {name: field for name, field in fields.items() if name != "run_dir"})
    resume.add_argument("--into", metavar="DIR", help="Where DIR is a mirror's URL: the folder to work in.")

    evaluate = command("eval", _evaluate, "Play whole episodes with a run's policy.")
    evaluate.add_argument("--episodes", type=int, metavar="N", help="How many. [10, or 1 for a video]")
    evaluate.add_argument(
        "--video", nargs="?", const="", metavar="FILE.mp4", help="Record them. [DIR/video.mp4]"
    )
    evaluate.add_argument("--json", action="store_true", dest="as_json", help="Print one JSON object.")

    record = command("record", _record, "Write a run's play as a Minari dataset.")
    record.add_argument("--episodes", type=int, required=True, metavar="N", help="How many.")
    record.add_argument("--dataset", required=True, metavar="ID", help="A new id, or a folder as in ./logs.")
    for playing, own in ((evaluate, ["opponents"]), (record, [])):
        playing.add_argument("--best", action="store_true", help=BEST_HELP)
        playing.add_argument(
            "--sample", action="store_false", dest="greedy", help="Sample actions, as in training."
        )
        add_settings(
            playing, {name: fields[name] for name in ("seed", "env", "env_kwargs", "wrappers", *own)}
        )

    plot = command(
        "plot", _plot, "Draw the returns and losses of runs, with a band across seeds.", takes_run=False
    )
    plot.usage = "%(prog)s DIR [DIR ...] [options]"
    plot.add_argument("run_dirs", nargs="+", metavar="DIR", help="Run folders, or folders of them.")
    plot.add_argument("--out", metavar="FILE", help="A .png, .svg or .pdf file. [plot.png]")

    compare = command(
        "compare",
        _compare,
        "Tabulate runs, with those that differ only in their seed as one.",
        takes_run=False,
    )
    compare.usage = plot.usage
    compare.add_argument("run_dirs", nargs="+", metavar="DIR", help="Run folders, or folders of them.")
    compare.add_argument("--json", action="store_true", dest="as_json", help="Print a JSON list.")

    export = command("export", _export, "Write a run's policy as a model that needs no Greenroom.")
    export.add_argument("--format", required=True, choices=("savedmodel", "litert", "onnx"))
    export.add_argument("--out", required=True, metavar="PATH", help="The new file or folder.")
    export.add_argument("--agent", metavar="NAME", help="In a game, the agent whose policy it is.")
    export.add_argument("--best", action="store_true", help=BEST_HELP)
    export.add_argument(
        "--no-mask", action="store_false", dest="mask", help="Leave out the input action_mask: all is legal."
    )

    trusting = command("trust", _trust, "Let a run that you did not train call the functions that it names.")
    trusting.usage = "%(prog)s DIR NAME [NAME ...]"
    trusting.add_argument("names", nargs="+", metavar="NAME", help="As the run has it: module:function.")

    rpc_commands.add_to(command)
    command("list", _list, "List the algorithms and their presets.", takes_run=False)
    command("doctor", _doctor, "Show what TensorFlow and Ray see, and try the GPU.", takes_run=False)
    return parser


def _show_config(**options: Any) -> None:
    print(greenroom.resolve_config(**options).to_yaml(), end="")


def _plot(run_dirs: list[str], **options: Any) -> None:
    print(f"Wrote {greenroom.plot(*run_dirs, **options)}")


def _compare(run_dirs: list[str], as_json: bool = False) -> None:
    rows = greenroom.compare(*run_dirs)
    print(json.dumps(rows) if as_json else comparison_table(rows))


def _record(**options: Any) -> None:
    print(f"Wrote {greenroom.record(**options)}")


def _tune(**options: Any) -> None:
    greenroom.tune(**options)


def _export(**options: Any) -> None:
    print(greenroom.export(**options))


def _list() -> None:
    lines = ["Algorithms, each with its presets, the later over the earlier:"]
    for name, algorithm in registry.BUILT_IN.items():
        lines.append(f"\n  {name:8} {algorithm.__doc__} (actions: {algorithm.actions.name})")
        for rule in algorithm.presets:
            where = "; ".join(f"{fact} {', '.join(allowed)}" for fact, allowed in rule.conditions.items())
            values = " ".join(f"{key}={str(value).replace(' ', '')}" for key, value in rule.settings.items())
            lines += textwrap.wrap(
                f"{where or 'always'}: {values}", 110, initial_indent=" " * 6, subsequent_indent=" " * 10
            )
    # At once, so that `| head` cannot close the pipe before the end.
    sys.stdout.write("\n".join([*lines, ""]))


def _trust(run_dir: str, names: list[str]) -> None:
    greenroom.trust(run_dir, *names)


def _doctor() -> None:
    from greenroom.cli import doctor

    doctor.examine()


def _evaluate(as_json: bool = False, **options: Any) -> None:
    if options.get("video") == "":
        options["video"] = Path(options["run_dir"], "video.mp4")
    result = greenroom.evaluate(**options)
    if as_json:
        print(json.dumps(result))
    else:
        print(
            "Mean return {return_mean:.5g} ± {return_std:.3g} (from {return_min:.5g} to {return_max:.5g}) "
            "in {episodes} episode(s), of {episode_length:.0f} steps on average.".format(**result)
        )
        if "within_limits" in result:
            costs = ", ".join(f"{key} {cost:.5g}" for key, cost in result["episode_cost"].items())
            print(f"{'Within' if result['within_limits'] else 'OUTSIDE'} its cost limits: {costs}.")
        if "wins" in result:
            print("Won {wins}, drew {draws} and lost {losses}.".format(**result))
        for key, mean in [*result.get("return_by_agent", {}).items(), *result["episode_info"].items()]:
            print(f"  {key}: {mean:.5g}")
        if "video" in options:
            print(f"Wrote {options['video']}")
