"""The `tempo` command. Each subcommand is one dataclass: its flags, its help and its `run`."""

import _thread
import importlib
import io
import logging
import os
import re
import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tempo_agents import InputError, __version__
from tempo_agents.cli.flags import without_repeats
from tempo_datasets.errors import require_choice
from tempo_datasets.files import in_words

COMMANDS = {
    "demo": "a short comparison of shipped agents: a table, a GIF and a report",
    "collect": "record expert episodes",
    "inspect": "say what was understood of a data set, and draw its frames",
    "train": "train a world model: compact, full-size, or on a frozen encoder's patch tokens",
    "fit": "fit the temporal distance and the action prior to a world model, which makes an agent",
    "distil": "give an agent an encoder that holds up under blur and changes of colour",
    "make": "an agent: from your recordings, your env, an earlier agent or practice, or a shipped one again",
    "evaluate": "run the floors, the flat planner, TEMPO and your arms on identical windows",
    "score": "score an agent on held-out recordings, with no simulator",
    "export": "write an agent as one ONNX file, which runs on a robot with no torch",
    "shifts": "the same, clean and under test-time shifts",
    "sweep": "vary a setting over seeds: one table and one plot",
    "compare": "pair runs, window by window",
    "diagnose": "will TEMPO help this model? The paper's probes, with plots",
    "reproduce": "a table of the paper, here or on Slurm, with our figures beside theirs",
    "download": "published weights, data sets and encoders, for nodes with no network",
    "benchmark": "time the planner, the loader, routes and large data sets",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    if argv[:1] == ["--version"]:
        print(f"tempo-agents {__version__}")
        return 0
    if argv[:1] in ([], ["-h"], ["--help"]):
        print("usage: tempo COMMAND [--help]\n")
        print("\n".join(f"  {name:11}{summary}" for name, summary in COMMANDS.items()))
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr has, for a path that is not UTF-8
    logger, handler = logging.getLogger("tempo_agents"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # dm_control gives the root logger a handler, which would say each line again
    try:
        with _stoppable(), _plain_warnings():
            run_command(argv)
    except (InputError, OSError) as error:
        print(f"tempo: {in_words(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\ntempo: stopped. Run the same command again to go on.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return 0


@contextmanager
def _stoppable() -> Iterator[None]:
    """SIGTERM acts as Ctrl-C, and neither is lost when it lands in a finaliser, of which h5py runs many."""

    def interrupt_again(ignored: "sys.UnraisableHookArgs") -> None:
        if ignored.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, _thread.interrupt_main, [signal.SIGTERM]).start()
        else:
            report(ignored)

    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    report, sys.unraisablehook = sys.unraisablehook, interrupt_again
    try:
        yield
    finally:
        sys.unraisablehook = report
        signal.signal(signal.SIGTERM, on_terminate)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Each warning once, without the line of our source that it came from."""
    said: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            logging.getLogger("tempo_agents").warning("Warning: %s", message)

    usual, warnings.showwarning = warnings.showwarning, show
    try:
        yield
    finally:
        warnings.showwarning = usual


def _at_home(match: re.Match[str]) -> str:
    return (match[1] or "") + os.path.expanduser(match[2])  # noqa: PTH111 - Path's raises for ~nobody


def run_command(argv: list[str]) -> None:
    import tyro

    # A shell leaves the ~ of --out=~/x as it is.
    name, *flags = (re.sub(r"^(--[\w-]+=)?(~.*)", _at_home, word) for word in argv)
    require_choice("command", name, COMMANDS)
    # Imported one at a time, so that no command waits for another's libraries.
    module = importlib.import_module(f"{__name__}.{name}")
    command = module.command_for(flags) if hasattr(module, "command_for") else module.Command
    flags = without_repeats(command, flags)
    style = (tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff)
    parse = partial(tyro.cli, command, args=flags, prog=f"tempo {name}", config=style)
    parsed: Any = parse()
    if any(":" in flag for flag in flags):  # package:name may well be a file in this folder
        sys.path.append(str(Path.cwd()))
    if hasattr(parsed, "task_defaults"):
        parsed = parse(default=parsed.task_defaults())
    parsed.run(shlex.join(["tempo", *argv]))
