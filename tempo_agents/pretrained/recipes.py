"""How the shipped agents are made. A task is listed only where it departs from the shared settings."""

from dataclasses import replace
from typing import Any

from tempo_agents.world_models.recipe import Distillation, Recipe
from tempo_envs.collection import Collection

_COLLECTIONS = {
    "PushT": Collection(detour_share=0.5),
    "PushObj": Collection(detour_share=0.5),
    "Reacher": Collection(episodes=800, render_quality="light"),
    "PointMazeMedium": Collection(episodes=600, render_quality="light", detour_share=0.3),
    "PointMazeLarge": Collection(episodes=600, image_size=64, render_quality="light", detour_share=0.3),
    "AntUMaze": Collection(episodes=1500, image_size=64, render_quality="light", detour_share=0.8),
    "Cube": Collection(episodes=900, image_size=64, render_quality="light", detour_share=0.7),
    "Scene": Collection(episodes=600, image_size=64, render_quality="light", detour_share=0.7),
    "RoboCasaPickPlace": Collection(episodes=2000, image_size=64, render_quality="light"),
    "RoboCasaNav": Collection(episodes=2000, image_size=64, render_quality="light"),
}
_SMALL_THINGS = Recipe(
    steps=2000,
    model_image_size=64,
    subtract_scenery=True,
    keypoint_noise=0.01,
    predictor_width=256,
    rollout_steps=12_000,
)
_RECIPES = {
    "PushT": Recipe(steps=20_000, sigreg_weight=0.12, predictor_width=256, rollout_steps=45_000),
    "PushObj": Recipe(steps=20_000, sigreg_weight=0.12, predictor_width=256, rollout_steps=45_000),
    "WallRandom": Recipe(single_scene_batches=True),
    "Reacher": Recipe(rollout_steps=5000),
    "PointMazeMedium": Recipe(keypoint_noise=0.03, rollout_steps=5000),
    "PointMazeLarge": Recipe(model_image_size=64, keypoint_noise=0.02, rollout_steps=5000),
    "AntUMaze": replace(_SMALL_THINGS, steps=1500, rollout_steps=3000, action_noise=1.2),
    "Cube": _SMALL_THINGS,
    "Scene": _SMALL_THINGS,
    "RoboCasaPickPlace": Recipe(model_image_size=64),
    "RoboCasaNav": Recipe(model_image_size=64),
}
IDM = "lewm-idm"
_IDM = Recipe(IDM, batch_size=48, sigreg_weight=0.03, augment=True, rollout_steps=3000)
_IDM_AT_64 = replace(
    _IDM, steps=3500, model_image_size=64, encoder="deep", predictor_width=256, rollout_steps=5000
)
_IDM_RECIPES = {
    **dict.fromkeys(("AntUMaze", "Cube", "RoboCasaPickPlace", "RoboCasaNav"), _IDM_AT_64),
    "Scene": replace(_IDM_AT_64, steps=7000, anchor_weight=2.0),
    "WallRandom": replace(_IDM, steps=2500, encoder="deep", predictor_width=256, rollout_steps=12_000),
}
_IDM_EPISODES = {"AntUMaze": 1500, "Cube": 600, "Scene": 2000}
_OF_ONE_AGENT: dict[tuple[str, str], dict[str, Any]] = {
    ("lewm", "PointMazeLarge"): {"subtract_scenery": True}
}
PRIOR_STEPS = {"PushT": 20_000}
_IDM_PRIOR_STEPS = {"Scene": 20_000}
_DISTILLATIONS = {
    "PushT": Distillation(steps=14_000),
    "PushObj": Distillation(steps=14_000),
    "PointMazeLarge": Distillation(steps=10_000, hue=0.08),  # its ball is 2 px on a floor of every hue
    "AntUMaze": Distillation(steps=10_000),
}
_ONLINE_ROUNDS = {"AntUMaze": 1, "Cube": 1, "Scene": 1, "RoboCasaPickPlace": 1, "RoboCasaNav": 1}


def online_rounds_for(task: str, shared: int, objective: str = "lewm") -> int:
    """lewm-idm has none: it is for tasks where the episodes of a blind search would teach little."""
    return 0 if objective == IDM else _ONLINE_ROUNDS.get(task, shared)


def prior_steps_for(task: str, objective: str = "lewm") -> int | None:
    """None stands for the shared number."""
    return {**PRIOR_STEPS, **(_IDM_PRIOR_STEPS if objective == IDM else {})}.get(task)


def collection_for(task: str, objective: str = "lewm") -> Collection:
    usual = _COLLECTIONS.get(task, Collection())
    # The action loss and the prior both learn from the expert's moves, so these have fewer detours.
    if objective == IDM and task in _IDM_EPISODES:
        return replace(usual, episodes=_IDM_EPISODES[task], detour_share=0.2)
    return usual


def recipe_for(task: str, objective: str = "lewm") -> Recipe:
    if objective == IDM:
        return _IDM_RECIPES.get(task, _IDM)
    return replace(
        _RECIPES.get(task, Recipe()), objective=objective, **_OF_ONE_AGENT.get((objective, task), {})
    )


def distillation_for(task: str) -> Distillation:
    return _DISTILLATIONS.get(task, Distillation())
