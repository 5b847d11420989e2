import csv
import json
import runpy
import shutil
from functools import cache

import numpy as np
import pytest
import torch

from tempo_agents import InputError, TempoAgent, evaluate
from tempo_agents.experiments.arms import paper_arms
from tempo_agents.making.going_on import training_of
from tempo_agents.making.recipes import RECIPES
from tempo_agents.metric.registry import name_of
from tempo_agents.planning import Settings
from tempo_agents.pretrained.names import BEST, NAMES, WEIGHTS
from tempo_agents.world_models.protocol import weights_hash
from tempo_agents.world_models.recipe import Distillation
from tempo_agents.world_models.verdict import problems
from tempo_envs.registry import resolve

from helpers import ROOT, starts

RESULTS = ROOT / "docs/results"
LOST_IN_ITS_TRIAL = {"lewm-idm/scene": ["scene, offset 25"]}  # by `make`, with the blind search
OF_OUR_TASKS = [name for name in BEST if not resolve(RECIPES[name].task).task.step_limit]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(WEIGHTS / "lewm/tworoom", tmp_path / "agent")


def edit(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def at_the_floor(name):
    """The published conditions in which its paired interval against the random floor reaches 0."""
    folder, arm = name.split("/")[0], (name, "prior (ours)" if "idm" in name else "TEMPO")
    best = next((one for one in BEST if RECIPES[one].ships_as == name), None)
    if best and "idm" in name:  # which is measured only with its best/ settings
        folder, arm = "best", (best, "best (ours)")
    rows = [
        row
        for path in (RESULTS / folder).glob("*.csv")
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines())
        if (row["model"], row["arm"]) == arm
    ]
    assert rows
    return sorted({row["condition"] for row in rows if float(row["vs_random_low"]) <= 0})


@pytest.mark.parametrize("name", NAMES)
def test_a_shipped_agent_is_small_and_says_how_it_was_made(name, caplog):
    state = torch.get_rng_state()
    history = TempoAgent.from_pretrained(name).provenance
    assert torch.equal(torch.get_rng_state(), state)
    assert sum(path.stat().st_size for path in (WEIGHTS / name).iterdir()) <= 2_500_000
    assert history["train"]["objective"] == name.split("/")[0]
    episodes, objective = history.get("online_episodes", 0), name.split("/")[0]
    assert episodes == (
        0 if objective == "lewm-idm" else 50 if history["task"] in ("AntUMaze", "Cube", "Scene") else 400
    )
    commands = [history["train"]["data"]["command"], history["train"]["command"], history["fit"]["command"]]
    steps = [command.split()[1] for command in commands]
    assert steps in (["collect", "train", "fit"], ["collect", "make", "make"])
    line, *label = caplog.messages[: -len(problems(history.get("verdict", {}))) or None]
    assert "compact" in line and 'size="full"' in line
    conditions = at_the_floor(name) + LOST_IN_ITS_TRIAL.get(name, [])
    assert history.get("at_the_floor", []) == conditions
    assert label == ([f"{name} does not beat its floor on {'; '.join(conditions)}."] * bool(conditions))


@pytest.mark.slow
def test_the_shipped_tempo_crosses_rooms_where_flat_does_not():
    arms = paper_arms(TempoAgent.from_pretrained("lewm/tworoom"))
    *_, tempo = evaluate(arms, "tworoom-crossroom", windows=24).rows()
    assert tempo["success"] >= 70 and tempo["vs_baseline_low"] > 0


def best_lead_over_random(name):
    rows = (
        row
        for path in RESULTS.glob(f"{name.split('/')[0]}/*.csv")
        for row in csv.DictReader(path.read_text().splitlines())
    )
    leads = [float(row["vs_random"]) for row in rows if (row["model"], row["arm"]) == (name, "TEMPO")]
    return max(leads, default=0)


FAR_AHEAD = [name for name in NAMES if best_lead_over_random(name) >= 30]


def lead_over_random(agent, task, windows):
    keywords = {"windows": windows, "split": "train", "skip_solved": True, **agent.env_kwargs}
    return evaluate({"agent": agent}, task, **keywords).rows()[2]["vs_random_low"]


@pytest.mark.slow
@pytest.mark.parametrize("name", FAR_AHEAD)
def test_a_shipped_agent_beats_the_floor(name):
    windows = 16 if best_lead_over_random(name) >= 70 else 40
    assert lead_over_random(TempoAgent.from_pretrained(name), name.split("/")[1], windows) > 0


@pytest.mark.slow
@pytest.mark.parametrize(("task", "windows"), [("cube", 12), ("scene", 30)])
def test_a_mixture_prior_beats_the_floor_on_the_arm(task, windows):
    agent = TempoAgent.from_pretrained(f"lewm-idm/{task}", prior=True, refinements=0)
    assert lead_over_random(agent, task, windows) > 0


@pytest.mark.slow
@pytest.mark.parametrize(("task", "least"), [("pusht", 75), ("pushobj", 45), ("antumaze", 45), ("scene", 40)])
def test_our_recipe_reaches_far_goals_on_our_tasks(task, least):
    best = TempoAgent.from_pretrained(f"best/{task}")
    keywords = {"windows": 20, "split": "train", "skip_solved": True, "goal_offset": 75, **best.env_kwargs}
    assert evaluate({"best": best}, task, **keywords).rows()[2]["success"] >= least


@pytest.mark.slow
def test_best_wallrandom_finds_the_door_of_layouts_that_it_has_not_seen():
    best = TempoAgent.from_pretrained("best/wallrandom")
    rows = evaluate(
        {"best": best}, "wallrandom-crosswall", windows=20, split="train", **best.env_kwargs
    ).rows()
    assert rows[2]["success"] >= 80


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "measure", "lead"),
    [("ogbenchcubesingle", "success", 40), ("ogbenchscene", "success", 20), ("gympusht", "success", 60)],
)
def test_a_benchmarks_agent_does_whole_tasks(task, measure, lead):
    best = TempoAgent.from_pretrained(f"best/{task}")
    _, random, ours, *_ = evaluate({"best": best}, task, windows=5, split="train", **best.env_kwargs).rows()
    assert ours[measure] >= random[measure] + lead


@pytest.mark.parametrize("task", [name.split("/")[1] for name in BEST if not RECIPES[name].ships_as])
def test_an_agent_of_our_recipe_is_small_and_beats_its_floor(task, caplog):
    assert sum(path.stat().st_size for path in (WEIGHTS / "best" / task).iterdir()) <= 3_000_000
    TempoAgent.from_pretrained(f"best/{task}")
    assert "does not beat its floor" not in caplog.text


def test_every_task_that_has_agents_has_a_best_one_and_a_weaker_agent_points_to_it(caplog):
    assert {name.split("/")[1] for name in OF_OUR_TASKS} == {name.split("/")[1] for name in NAMES}
    best = TempoAgent.from_pretrained("best/cube")
    assert best.settings.prior and best.provenance["train"]["objective"] == "actions"
    assert not TempoAgent.from_pretrained("best/cube", prior=False).settings.prior
    assert "succeeds more often" not in caplog.text
    assert not TempoAgent.from_pretrained("lewm/cube").settings.prior
    assert "best/cube succeeds more often" in caplog.text


@pytest.mark.parametrize("name", BEST)
def test_a_best_agent_has_seen_augmentations_lists_them_and_stores_no_scenery(name):
    agent = TempoAgent.from_pretrained(name)
    train = agent.provenance["train"]
    assert train["augment"] and train["augmentations"]
    assert not [name for name in agent.world_model.state_dict() if name.endswith("scenery")]
    if RECIPES[name].distillation:
        teacher, record = (
            TempoAgent.from_pretrained(RECIPES[name].ships_as).world_model,
            train["distillation"],
        )
        assert record["teacher_sha256"] == weights_hash(teacher)
        assert weights_hash(agent.world_model.predictor) == weights_hash(teacher.predictor)


def test_a_distilled_agent_reads_recoloured_frames_far_better_than_its_teacher():
    clean, shifted = (starts(12, "tempo/TwoRoom-v0", **how)[0] for how in ({}, {"shift": "colour_jitter"}))
    teacher, best = (TempoAgent.from_pretrained(f"{kind}/tworoom") for kind in ("lewm", "best"))
    errors = [(one.encode(shifted) - teacher.encode(clean)).norm(dim=1).mean() for one in (teacher, best)]
    assert errors[1] < errors[0] / 3


def test_the_large_mazes_best_agent_finds_its_ball_in_every_hue_of_the_jitter():
    clean, shifted = (
        starts(24, "tempo/PointMazeLarge-v0", image_size=64, render_quality="light", **how)[0]
        for how in ({}, {"shift": "colour_jitter"})
    )
    best = TempoAgent.from_pretrained("best/pointmazelarge")
    wanted = best.encode(clean)
    assert (best.encode(shifted) - wanted).norm(dim=1).max() < torch.pdist(wanted).mean() / 3


def test_scenes_best_agent_holds_the_cubes_place_in_its_latent():
    frames, cubes = [], []
    with resolve("scene").task.make_simulator(image_size=64, render_quality="light") as simulator:
        for seed in range(0, 200, 2):
            frames.append(simulator.reset(seed=seed)[0])
            cubes.append(simulator.state()[14:16])
    cores = TempoAgent.from_pretrained("best/scene", device="cpu").encode(np.stack(frames))[:, :32]
    cores = np.column_stack([cores, np.ones(len(cores))])
    read = cores[70:] @ np.linalg.lstsq(cores[:70], cubes[:70], rcond=None)[0]
    assert (np.corrcoef(read.T, np.transpose(cubes[70:]))[:2, 2:].diagonal() > 0.7).all()


@pytest.mark.parametrize("path", sorted(RESULTS.glob("grid/*.csv")), ids=lambda path: path.stem)
def test_the_published_grid_is_of_the_agents_that_ship(path):
    grid = runpy.run_path(str(ROOT / "tools/grid.py"))
    keys = {arm: grid["key_of"](grid["agent_of"](path.stem, arm)) for arm in grid["ARMS"]}
    for (_, arm), row in grid["read_cells"](path).items():
        assert row["agent"] == keys[arm]
        assert float(row["success"]) == pytest.approx(100 * row["solved"].count("y") / int(row["windows"]))


def test_the_grid_resumes_and_runs_a_cell_again_when_its_agent_changes(tmp_path, capsys):
    grid = runpy.run_path(str(ROOT / "tools/grid.py"))

    def cells_run(*shifts):
        grid["fill"](("wall",), shifts, ("best",), windows=2, out=tmp_path)
        return [line.split()[1] for line in capsys.readouterr().out.splitlines()]

    assert cells_run("blur") == ["blur"] and cells_run("clean", "blur") == ["clean"]
    cells = grid["read_cells"](tmp_path / "wall.csv")
    assert [(shift, row["seen"]) for (shift, _), row in cells.items()] == [("clean", ""), ("blur", "blur")]
    grid["ARMS"]["best"] = "best", {"iterations": 2}
    assert cells_run("blur") == ["blur"]


@cache
def seven_starts(env_id, size, quality):
    views = [(size, quality), (224, quality), (224, "default")]
    return [starts(7, env_id, image_size=size, render_quality=quality) for size, quality in views]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_a_shipped_agent_sees_default_and_cheap_frames_alike(name):
    agent, env_id = TempoAgent.from_pretrained(name), resolve(name.split("/")[1]).env_id
    quality = agent.env_kwargs.get("render_quality", "default")
    cheap, large, default = seven_starts(env_id, agent.env_kwargs["image_size"], quality)
    assert np.array_equal(agent.steps_to_goal(*cheap), agent.steps_to_goal(*large))
    assert np.median(np.abs(agent.steps_to_goal(*default) - agent.steps_to_goal(*cheap))) <= 5


def as_recorded(settings, record):
    """A record from before a setting existed has that setting's default."""
    return type(settings)(**{key: record[key] for key in vars(settings) if key in record})


@pytest.mark.parametrize("name", [*NAMES, *BEST])
def test_a_shipped_agent_was_made_as_its_recipe_says(name):
    agent, recipe = TempoAgent.from_pretrained(name), RECIPES[name]
    history, train, schedule = agent.provenance, dict(agent.provenance["train"]), recipe.schedule.spelt_out()
    parts = {part: history[part] for part in ("fit", "guide", "prior", "decoder") if part in history}
    if distilled := train.get("distillation"):
        parts["distillation"] = distilled
        train = TempoAgent.from_pretrained(recipe.ships_as).provenance["train"]
    if twins := train.get("twins"):
        parts["twins"] = {"data": twins}
    assert recipe.distillation == (distilled and as_recorded(Distillation(), distilled))
    assert recipe.training == as_recorded(recipe.training, train)
    assert recipe.other_data.keys() <= parts.keys()
    for part, record in {"train": train, **parts}.items():
        if collection := recipe.other_data.get(part, recipe.collection):
            assert collection == as_recorded(collection, record["data"]), part
    for setting in ("offline_steps", "online_rounds", "round_episodes", "kappa", "max_gap"):
        assert history["fit"][setting] == getattr(schedule, setting)
    assert history.get("online_episodes", 0) == schedule.online_rounds * schedule.round_episodes
    steps = [history.get(part, {}).get("steps", 0) for part in ("prior", "subgoals", "decoder")]
    assert steps == [schedule.prior_steps, schedule.subgoal_steps, schedule.decoder_steps]
    assert getattr(agent.parts.prior, "sharp", True) == schedule.sharp_prior
    if recipe.metric == "bootstrapped":
        unrecorded = {"landing_share": 0, "prior_noise": 0.03, "recolour": False}
        unrecorded |= {"muon": False, "one_goal": False, "retrace": False}
        for setting, value in unrecorded.items():
            assert history["fit"].get(setting, value) == getattr(schedule, setting)
    assert (history["task"], name_of(agent.metric)) == (recipe.task, recipe.metric)
    assert sum(one["episodes"] for one in history.get("practice", ())) == recipe.practice
    assert agent.settings == Settings(**recipe.settings)
    assert history["verdict"]["prediction_error"] > 0 and agent.parts.radii and agent.parts.hold == "zero"


def test_saving_and_loading_keeps_plans_and_settings(agent, tmp_path):
    agent = agent.with_settings(weight=np.float32(0.25))
    agent.save_pretrained(tmp_path / "agent")
    assert sorted(path.name for path in (tmp_path / "agent").iterdir()) == [
        "config.json",
        "model.safetensors",
    ]
    loaded = TempoAgent.from_pretrained(tmp_path / "agent", device="cpu", task="tworoom-crossroom")
    assert np.array_equal(loaded.plan(*starts(2)), agent.plan(*starts(2)))
    assert loaded.provenance == agent.provenance
    assert torch.equal(loaded.parts.expert[-1].latents, agent.parts.expert[-1].latents)
    with pytest.raises(InputError, match="exists"):
        agent.save_pretrained(tmp_path / "agent")
    agent.with_settings(weight=1).save_pretrained(tmp_path / "agent", overwrite=True)
    assert TempoAgent.from_pretrained(tmp_path / "agent").settings.weight == 1


def test_a_stored_agent_with_anchors_opens_and_can_go_on(folder):
    edit(folder, lambda config: config["provenance"]["train"].update(anchor_weight=2.0))
    stored, plain = (TempoAgent.from_pretrained(one) for one in (folder, "lewm/tworoom"))
    assert stored.provenance["train"]["anchor_weight"] == 2 and training_of(stored) == training_of(plain)


def test_a_reacher_agent_of_the_first_release_is_told_of_the_floor(tmp_path, caplog):
    folder = shutil.copytree(WEIGHTS / "lewm/reacher", tmp_path / "agent")
    TempoAgent.from_pretrained(folder)
    assert "stockfloor" not in caplog.text
    edit(folder, lambda config: config["provenance"].pop("fingerprint"))
    TempoAgent.from_pretrained(folder)
    assert "reacher-stockfloor" in caplog.text


def test_a_name_that_does_not_ship_says_how_to_make_it(monkeypatch):
    monkeypatch.setattr("tempo_agents.pretrained.names.NAMES", ("lewm/scene",))
    with pytest.raises(InputError, match="tempo make pldm/scene"):
        TempoAgent.from_pretrained("pldm/scene")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match=r"lewm/tworoom, .*pldm/tworoom, .*best/tworoom"):
        TempoAgent.from_pretrained("lewm/threeroom")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_truncated_files(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-100])
    with pytest.raises(InputError, match=f"{name} is .*truncated"):
        TempoAgent.from_pretrained(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.update(format_version=4), "version 4, newer.*Upgrade"),
        (lambda config: config.pop("format"), "not a tempo-agents model"),
        (lambda config: config.pop("actions"), "does not describe"),
        (lambda config: config["world_model"]["config"].update(hidden=64), "does not describe"),
        (lambda config: config["world_model"].update(size="os.system"), "Unknown world model size"),
        (lambda config: config["settings"].update(cost="os.system"), "must be a function"),
    ],
)
def test_changed_configs(folder, change, message):
    edit(folder, change)
    with pytest.raises(InputError, match=message):
        TempoAgent.from_pretrained(folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_loads(folder, encoding):
    text = (folder / "config.json").read_text()
    (folder / "config.json").write_text(text, encoding=encoding, newline="\r\n")
    assert TempoAgent.from_pretrained(folder).provenance == json.loads(text)["provenance"]
