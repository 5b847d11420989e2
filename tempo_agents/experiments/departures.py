"""Where a run departs from the paper, in words that go into its result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tempo_agents.experiments.arms import FLAT
from tempo_agents.experiments.overlap import VERDICTS
from tempo_agents.experiments.seen import seen_shifts
from tempo_agents.experiments.statistics import episodes_of
from tempo_agents.making.schedule import ROUND_EPISODES, ROUNDS
from tempo_agents.metric import MetricSettings
from tempo_agents.metric.registry import PAPERS
from tempo_agents.planning.settings import PAPERS as STAGES
from tempo_agents.planning.settings import PRESETS, SearchSettings, Settings
from tempo_agents.world_models.recipe import ACTIONS, Recipe
from tempo_envs.recorded import LIKE_FRAMES
from tempo_envs.registry import BUILT_IN, resolve
from tempo_envs.task import shifts_in
from tempo_envs.wrappers.catalogue import OURS, PLANAR

Record = Mapping[str, Any]
_OPTIONS = {
    "route": "it aims at subgoals from recorded episodes, and clamps those plans' candidates",
    "proposed": "it aims at the best of the subgoals that a generative model proposes",
    "learned": "it aims at subgoals that the action prior predicts",
    "adapt": "it may correct frames and tune a copy of its encoder, from its own episodes",
    "guided": "it takes its plans from an action prior",
}


def list_departures(arms: Record, conditions: Sequence[Record], learned_online: bool) -> list[str]:
    agents = {name: arm for name, arm in arms.items() if "settings" in arm}
    found = [text for name, arm in agents.items() for text in _of_agent(name, arm, conditions)]
    windows = len(conditions[0]["windows"])
    found.append(f"Seeds: one model for each arm on {windows} windows; the paper pools 3 seeds of 250.")
    found += [text for condition in conditions for text in _of_condition(condition, learned_online)]
    return list(dict.fromkeys(found))


def _of_agent(arm_name: str, arm: Record, conditions: Sequence[Record]) -> Iterator[str]:
    history = arm["provenance"]
    train, fit = history.get("train", {}), history.get("fit", {})
    data = train.get("data") or fit.get("data")
    if arm["size"] == "patch":
        yield f"Model: patch tokens of a frozen {train.get('encoder')}, which the paper does not try."
    elif arm["size"] != "full" or train.get("encoder") == "compact":
        model = "the user's own" if arm["size"] == "custom" else "compact, trained for a CPU"
        model = "a full-size predictor on a compact encoder" if arm["size"] == "full" else model
        yield f"Model size: {model}; the paper's has 18M parameters and reads 224 px frames."
    if "checkpoint_sha256" in train:
        weights, scaler = train.get("published", "a checkpoint of the user's"), train["action_scaler"]
        yield f"Weights: {weights}, with the action scaler of {scaler}; the paper trains its own."
    if train.get("objective") == "pldm":
        yield "Objective: PLDM without appendix D's projector loss, which the paper does not define."
    if (sigreg := train.get("loss_weights", {}).get("sigreg")) not in (None, Recipe.sigreg_weight):
        yield f"Objective: SIGReg has weight {sigreg:g}; LeWM has {Recipe.sigreg_weight}."
    if train.get("objective") == "lewm-idm":
        yield "Objective: lewm-idm, which is ours: LeWM's, with actions also predicted from pairs of latents."
    if train.get("objective") == ACTIONS:
        yield "Objective: the likelihood of the coming actions, which is ours."
    if train.get("anchor_weight"):  # in a stored agent
        yield "Objective: the latent was tied to colour spots and slow features; the paper's is not."
    if train.get("augment"):
        for shift in sorted({shift for one in conditions for shift in seen_shifts(arm, one["settings"])}):
            yield f"Seen shift: {arm['model']} trained on augmentations of the same family as {shift}."
        yield "Training: frames were augmented; the paper's are not."
    if train.get("distillation"):
        yield "Encoder: distilled from the one that the predictor learned with; the paper has no such stage."
    if arm["metric"] != PAPERS:
        yield f"Arm {arm_name}: its distance is {arm['metric']}, not the paper's F_phi."
    for name, value in sorted(arm["metric_settings"].items() - MetricSettings().plain().items()):
        yield f"Distance: {name}={value}; the paper has {getattr(MetricSettings, name)}."
    if train.get("keypoint_noise"):
        yield "Training: noise was added to the encoder's keypoints; the paper's encoder has none."
    if train.get("subtract_scenery"):
        yield "Encoder: it subtracts the data's median frame from each frame; the paper's does not."
    if train.get("rollout_steps"):
        yield "Training: the predictor went on alone, on three-block rollouts; the paper has no such stage."
    if train.get("action_noise"):
        yield "Training: noise was added to that stage's actions."
    if data and data.get("detour_share"):
        yield f"Expert: careless moves interrupt it in {data['detour_share']:.0%} of the training episodes."
    if data and data.get("varied_share"):
        yield f"Expert: its target is a random one in {data['varied_share']:.0%} of the training episodes."
    if fit.get("frames"):
        yield f"F_phi: fitted on about {fit['frames']:,} frames at most; the paper has 20,000 windows."
    if data and data.get("simulated"):
        yield "Data: F_phi's episodes were simulated here; the paper's are from the world model's data set."
    elif data and "image_size" in data:
        yield (
            f"Data: {data['episodes']:,} episodes simulated here at {data['image_size']} px, frame stride "
            f"{data['frame_stride']}, a tenth held out; the paper trains on released data sets at 224 px."
        )
    elif not (data and "published" in data):
        yield "Data: the user's own episodes; the paper trains on released data sets."
    for practice in history.get("practice", ()):
        yield f"Practice: {arm['model']} also learned from {practice['episodes']:,} episodes of its own."
    if "from" in history:
        yield f"Training: it went on from {history['from']}."
    online = history.get("online_episodes")
    ran = f"{online} episodes with equation 5's planner, giving half of the pairs" if online else "none"
    yield f"Online rounds: {ran}; the paper has {ROUNDS * ROUND_EPISODES} episodes with an exploratory one."
    paper = {**SearchSettings().plain(), "kappa": 25, "max_gap": 75, "context_length": 3}
    ours = {**arm["settings"], **{name: arm[name] for name in ("kappa", "max_gap", "context_length")}}
    for stage in STAGES:
        if (choice := ours.pop(stage, None)) in _OPTIONS:
            yield f"Arm {arm_name}: {_OPTIONS[choice]}. That is ours, and not in the paper."
        elif choice not in (None, *STAGES.values(), *PRESETS.values()):
            yield f"Planner: {stage}={choice}."
    if ours.get("clamp") and ours.pop("clamp"):
        yield f"Arm {arm_name}: its model sees candidates clamped to the action bounds. That is ours."
    if ours.pop("stay", False):
        yield f"Arm {arm_name}: near its goal it holds still, or makes small moves. That is ours."
    if ours.pop("retry", False):
        yield f"Arm {arm_name}: when its model is surprised, it takes its last moves back. That is ours."
    if ours.pop("register", False):
        yield f"Arm {arm_name}: it warps the frames of a camera that has moved back into place. That is ours."
    for name in ("rollouts", "temperature", "refinements", "proposals", "clamp"):
        if (value := ours.pop(name, None)) is not None and value != getattr(Settings, name):
            yield f"Arm {arm_name}: {name}={value}."
    for name, value in ours.items():
        if name != "seed" and value != paper.get(name) and (arm_name, name, value) != (FLAT, "weight", 0):
            yield f"Planner: {name}={value}" + (f"; the paper has {paper[name]}." if name in paper else ".")
    for task in dict.fromkeys(condition["settings"]["task"] for condition in conditions):
        if history.get("task") not in (None, task):
            yield f"Task: a model of {history['task']} is run on {task}."


def _of_condition(condition: Record, learned_online: bool) -> Iterator[str]:
    settings, windows = condition["settings"], condition["windows"]
    if (episodes := len(set(episodes_of(windows)))) < len(windows):
        distinct = len({(window["episode_seed"], window["start_step"]) for window in windows})
        yield f"Windows: {distinct} distinct ones of {len(windows)}, from {episodes} episodes."
    if data := condition["data"]:
        for arm, verdict in data["trained_on"].items():
            yield f"Windows: from a data set; {arm} {VERDICTS[verdict]}."
        if data["frame_error"] > LIKE_FRAMES:
            yield f"Renderer mismatch: restored and stored frames differ by {data['frame_error']:.1f} of 255."
    if settings["task"] in BUILT_IN and not (data and "format" in data):
        yield from BUILT_IN[settings["task"]].departures
    if settings["shift"]:
        metric = "learned online under the shift, then froze" if learned_online else "stayed fixed"
        yield f"Shifts: the paper gives no values, so these are ours, at severity {settings['severity']:g}."
        shifts = shifts_in(settings["shift"])
        if len(shifts) > 1 or shifts[0] in (*OURS, *PLANAR):
            yield f"Shifts: {settings['shift']} is ours, and not among the paper's."
        yield f"Under a shift F_phi {metric}; the paper's text keeps it fixed and its captions train it."
    for arm, learned in condition["learned"].items():
        if episodes := learned.get("adapt_episodes"):
            kept = learned.get("adapted_by", ["tuning"] * bool(learned["tuned_encoder_sha256"]))
            verdict = f"kept {', '.join(kept)}" if kept else "dropped its copy"
            yield f"{condition['label']}: {arm} ran {episodes} train windows and {verdict}."
    if settings["shift_goal"]:
        yield "Goals: shifted too; the paper keeps them clean."
    if settings["split"] == "train":
        yield "Windows: from the train split, so the models may have seen their episodes."
    if settings["image_size"] != resolve(settings["task"]).task.image_size:
        yield f"Frames: {settings['image_size']} px; the paper has 224."
    if settings["render_quality"] != "default":
        yield f"Frames: drawn at {settings['render_quality']} quality; the paper has the simulator's default."
    if settings["goal_offset"] and settings["budget"] != 2 * settings["goal_offset"]:
        yield f"Budget: {settings['budget']} steps; the paper allows twice the offset."
