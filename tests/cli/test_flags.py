import ast
import importlib
import re
import sys
from dataclasses import is_dataclass

import pytest

from tempo_agents import InputError
from tempo_agents.cli import COMMANDS, evaluate, main
from tempo_agents.cli.flags import flags_of, without_repeats

from helpers import ROOT

PACKAGES = ("tempo_agents", "envs/tempo_envs", "datasets/tempo_datasets")
FLAG = r"(?<![\w-])--[a-z][a-z-]*"


def flags_of_command(name):
    """Of all its forms, as train has one for each size."""
    module = importlib.import_module(f"tempo_agents.cli.{name}")
    forms = [one for one in vars(module).values() if is_dataclass(one) and hasattr(one, "run")]
    return {flag for form in forms if form.__module__ == module.__name__ for flag in flags_of(form)}


def texts_in(node):
    return [one.value for one in ast.walk(node) if isinstance(getattr(one, "value", None), str)]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("--skip flat --hold --skip TEMPO", "--skip flat TEMPO --hold"),
        ("--offset=25 --offset 50 75", "--offset 25 50 75"),
        ("--arm a=b:c --arm d=e:f", "--arm a=b:c --arm d=e:f"),
        ("--hold --windows 3 --hold --windows=3", "--hold --windows 3"),
    ],
)
def test_a_repeated_flag_loses_no_value(given, meant):
    assert without_repeats(evaluate.Command, given.split()) == meant.split()


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_refuses_two_values_for_one_setting(name):
    command = importlib.import_module(f"tempo_agents.cli.{name}").Command
    for flag in [flag for flag, kind in flags_of(command).items() if kind in (int, str, float, str | None)]:
        with pytest.raises(InputError, match=f"{flag} is given twice"):
            without_repeats(command, [flag, "1", f"--{flag[2:].replace('-', '_')}=2"])


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_errors_name_its_own_flags(name):
    tree = ast.parse((ROOT / f"tempo_agents/cli/{name}.py").read_text(encoding="utf-8"))
    said = " ".join(text for one in ast.walk(tree) if isinstance(one, ast.Raise) for text in texts_in(one))
    assert set(re.findall(FLAG, re.sub(r"`.*?`", "", said))) <= flags_of_command(name)


def test_advice_that_names_a_command_names_its_flags():
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for text in texts_in(ast.parse(path.read_text(encoding="utf-8"))):
            for name, rest in re.findall(r"`tempo (\w+)([^`]*)", text):
                assert set(re.findall(FLAG, rest)) <= flags_of_command(name), (path, text)
            if path.name in ("verdict.py", "results.py"):  # which many commands print
                assert not re.findall(FLAG, re.sub(r"`.*?`", "", text)), text


@pytest.mark.parametrize(
    "words",
    [
        "evaluate --windows 1 --windows 2",
        f"evaluate --windows {10**30}",
        "evaluate --task tworoom-blur --adapt --adapt-rounds 1001",
        "shifts --learn-online --online-rounds 1001",
        "fit --online-rounds 1001",
        "fit --round-episodes 1001",
        "sweep --set online_rounds=1,1001",
        "sweep --set weight=0 --windows 100001",
        "sweep "
        + " ".join(f"--set {one}={','.join(map(str, range(40, 1040)))}" for one in ("samples", "elites")),
        "reproduce table1 --seeds 1000000000 --dry-run",
        "reproduce table1 --groups 1000000 --dry-run",
        "reproduce table1 --online-rounds 1001 --dry-run",
        "diagnose --windows 100001",
    ],
    ids=lambda words: words[:50],
)
def test_too_much_is_refused_before_anything_runs(words, in_tmp, capsys):
    with pytest.raises(SystemExit, match="2"):  # tyro exits by itself
        sys.exit(main(words.split()))
    assert not list(in_tmp.iterdir())
    assert re.search("at most|twice|from 1 to", capsys.readouterr().err)
