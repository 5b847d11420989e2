"""How each agent with a name is made. Its entry says everything, and `tempo make NAME` follows it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tempo_agents.making.schedule import Schedule
from tempo_agents.metric.registry import PAPERS
from tempo_agents.networks import BATCH, MUON_BATCH
from tempo_agents.world_models.recipe import ACTIONS, OBJECTIVES, Distillation, Recipe
from tempo_envs.collection import Collection
from tempo_envs.registry import BUILT_IN

# How the world model ranks the prior's plans. The learned distance is coarse near a goal, where the latent
# distance is not, and a plan may pass the goal before its end. Among many wild plans, the ranking would pick
# those that the model gets wrong, most of all with a thing that it has not seen.
RANKED = {"rollouts": 16, "temperature": 0.5, "weight": 0.25, "running_weight": 0.1}
RETRYING = {"retry": True}
# How an agent plans once it has learned a distance to its own goal.
TO_OWN_GOAL = {"subgoals": "goal", "search": "guided", "rollouts": 96, "horizon": 2, "execute": 1}


@dataclass(frozen=True)
class AgentRecipe:
    """Every step from nothing to an agent.

    Attributes:
        collection: How its episodes are recorded. None if they have to be given.
        settings: What it plans with.
        other_data: The episodes of its `guide`, `prior`, `decoder` or `distillation`, if not the same,
            and the `twins` of its cheaply drawn frames.
        practice: The episodes that it then practises.
        kept_latents: How many recorded latents it keeps to adapt by, where all would not fit its file.
        ships_as: The agent whose files it shares, but for a distilled world model.
        clearly_better: Whether it beats its task's `lewm/` agent, which then says so when it loads.
    """

    task: str | None
    collection: Collection | None
    training: Recipe
    schedule: Schedule = field(default_factory=Schedule)
    metric: str = PAPERS
    distillation: Distillation | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    other_data: Mapping[str, Collection] = field(default_factory=dict)
    practice: int = 0
    kept_latents: int | None = None
    ships_as: str | None = None
    clearly_better: bool = False


def whole_task_recipe(
    task: str | None, collection: Collection | None, steps: int, head_steps: int, **training: Any
) -> AgentRecipe:
    """Our one recipe. `steps` train its encoder, and `head_steps` its distance; the rest follow those."""
    encoder = Recipe(ACTIONS, steps, 48, 3e-3, 1e-2, model_image_size=64, augment=True, encoder="deep")
    encoder = replace(encoder, predictor_width=256, rollout_steps=head_steps // 2)
    encoder = replace(encoder, auxiliary_weight=1.0, muon=True, recolour=True, servo=True)
    encoder = replace(encoder, **training)
    kappa, flow_steps = 5 * encoder.action_block, max(1, head_steps * BATCH // MUON_BATCH)
    schedule = Schedule(head_steps, 0, kappa=kappa, max_gap=3 * kappa, muon=True, retrace=True)
    schedule = replace(schedule, prior_steps=flow_steps, subgoal_steps=flow_steps)
    schedule = replace(schedule, decoder_steps=min(head_steps // 4, Schedule.offline_steps), recolour=True)
    settings = {"subgoals": "proposed", "search": "guided", "weight": 1.0, "execute": 1, "rollouts": 0}
    settings |= {"register": True}
    return AgentRecipe(task, collection, encoder, schedule, "bootstrapped", settings=settings)


def for_one_goal(made: AgentRecipe) -> AgentRecipe:
    """For demonstrations of one job. Hindsight would teach a prior to tell them apart by their ends."""
    # They end only roughly at the goal, and a prior that lands would stop short as they do.
    schedule = replace(made.schedule, one_goal=True, landing_share=0.0, retrace=False)
    return replace(made, schedule=schedule, settings={**made.settings, "subgoals": "goal"})


def _entry(task: str, collection: Collection, training: Recipe, rounds: int = 8, **parts: Any) -> AgentRecipe:
    """A part is its gradient steps, or its episodes and detour share with them; the guide has no steps."""
    steps = {name: one if isinstance(one, int) else one[0] for name, one in parts.items() if name != "guide"}
    other = {name: one[-2:] for name, one in parts.items() if not isinstance(one, int)}
    return AgentRecipe(
        task,
        collection,
        training,
        Schedule(online_rounds=rounds, prior_steps=steps.get("prior"), decoder_steps=steps.get("decoder")),
        other_data={
            name: replace(collection, episodes=episodes, detour_share=share)
            for name, (episodes, share) in other.items()
        },
    )


def _light(episodes: int, detour_share: float = 0.0, image_size: int = 64) -> Collection:
    # On MuJoCo, drawing takes most of the time.
    return Collection(episodes, image_size, render_quality="light", detour_share=detour_share)


# Detours show a model the contacts and walls that an expert avoids.
_USUAL, _PUSHES = Collection(), Collection(detour_share=0.5)
# Less SIGReg loses the block's angle, and more gives the search local minima. Contacts take long to learn.
_PUSHING = Recipe(steps=20_000, sigreg_weight=0.12, predictor_width=256, rollout_steps=45_000)
# Without the scenery, and with noise, the keypoints follow a thing of a few pixels, which 32 px loses.
_SMALL_THINGS = Recipe(
    steps=2000,
    model_image_size=64,
    subtract_scenery=True,
    keypoint_noise=0.01,
    predictor_width=256,
    rollout_steps=12_000,
)
# Action noise blunts cues in the gait that a search would exploit.
_ANT = replace(_SMALL_THINGS, steps=1500, rollout_steps=3000, action_noise=1.2)
# Without noise, the keypoints settle on the scenery.
_MEDIUM = Recipe(keypoint_noise=0.03, rollout_steps=5000)
_LARGE = Recipe(model_image_size=64, keypoint_noise=0.02, rollout_steps=5000)
# Batches of one layout keep the regulariser from being met by telling layouts apart.
_LAYOUTS = Recipe(single_scene_batches=True)
# It has no entry for Ant, where its latent holds the torso's place and not its heading.
_IDM = Recipe(
    "lewm-idm", batch_size=48, sigreg_weight=0.03, augment=True, encoder="deep", predictor_width=256
)
_IDM_AT_64 = replace(_IDM, steps=3500, model_image_size=64, rollout_steps=5000)
_BARE = {"prior": 0, "decoder": 0}

# fmt: off
_MADE = {
    # One round or none where a blind search's episodes teach little. Priors learn from fewer detours.
    "lewm/tworoom": _entry("TwoRoom", _USUAL, Recipe(), prior=3000, decoder=2000),
    "lewm/pusht": _entry("PushT", _PUSHES, _PUSHING, guide=(3000, 0.5), prior=20_000),
    "lewm/pushobj": _entry("PushObj", _PUSHES, _PUSHING,
                           guide=(1000, 0.5), prior=(12_000, 5000, 0.5), decoder=(2000, 1500, 0.5)),
    "lewm/wall": _entry("Wall", _USUAL, Recipe(),
                        guide=(3000, 0.0), prior=(3000, 1000, 0.0), decoder=(2000, 1000, 0.0)),
    "lewm/wallrandom": _entry("WallRandom", _USUAL, _LAYOUTS),
    "lewm/reacher": _entry("Reacher", _light(800, image_size=32), Recipe(rollout_steps=5000)),
    "lewm/pointmazemedium": _entry("PointMazeMedium", _light(600, 0.3, 32), _MEDIUM,
                                   prior=(2000, 300, 0.3), decoder=(2000, 300, 0.3)),
    # With the scenery, the keypoints lose the ball where the ground is blue.
    "lewm/pointmazelarge": _entry("PointMazeLarge", _light(600, 0.3), replace(_LARGE, subtract_scenery=True),
                                  prior=(2000, 150, 0.3), decoder=(2000, 150, 0.3)),
    "lewm/antumaze": _entry("AntUMaze", _light(1500, 0.8), _ANT, 1,
                            guide=(430, 0.8), prior=(3000, 400, 0.2), decoder=(9000, 400, 0.2)),
    "lewm/cube": _entry("Cube", _light(900, 0.7), _SMALL_THINGS, 1,
                        guide=(220, 0.7), prior=(2000, 600, 0.2), decoder=(1500, 600, 0.2)),
    "lewm/scene": _entry("Scene", _light(600, 0.7), _SMALL_THINGS, 1,
                         guide=(220, 0.7), prior=(2000, 600, 0.2), decoder=(1500, 600, 0.2)),
    "lewm/robocasapickplace": _entry("RoboCasaPickPlace", _light(2000), Recipe(model_image_size=64), 1),
    "lewm/robocasanav": _entry("RoboCasaNav", _light(2000), Recipe(model_image_size=64), 1),

    "pldm/tworoom": _entry("TwoRoom", _USUAL, Recipe(), **_BARE),
    "pldm/pusht": _entry("PushT", _PUSHES, _PUSHING, guide=(3000, 0.5), **_BARE),
    "pldm/pushobj": _entry("PushObj", _PUSHES, _PUSHING, guide=(1000, 0.5), **_BARE),
    "pldm/wall": _entry("Wall", _USUAL, Recipe(), guide=(3000, 0.0), **_BARE),
    "pldm/wallrandom": _entry("WallRandom", _USUAL, _LAYOUTS),
    "pldm/reacher": _entry("Reacher", _light(800, image_size=32), Recipe(rollout_steps=5000)),
    "pldm/pointmazemedium": _entry("PointMazeMedium", _light(600, 0.3, 32), _MEDIUM, **_BARE),
    "pldm/pointmazelarge": _entry("PointMazeLarge", _light(600, 0.3), _LARGE, **_BARE),
    "pldm/antumaze": _entry("AntUMaze", _light(1500, 0.8), _ANT, 1, guide=(430, 0.8), **_BARE),
    "pldm/cube": _entry("Cube", _light(900, 0.7), _SMALL_THINGS, 1, guide=(220, 0.7), **_BARE),
    "pldm/scene": _entry("Scene", _light(600, 0.7), _SMALL_THINGS, 1, guide=(220, 0.7), **_BARE),
    "pldm/robocasapickplace": _entry("RoboCasaPickPlace", _light(2000), Recipe(model_image_size=64), 1),
    "pldm/robocasanav": _entry("RoboCasaNav", _light(2000), Recipe(model_image_size=64), 1),

    # Its batches mix layouts, so that its latent holds the door's place.
    "lewm-idm/wallrandom": _entry("WallRandom", _USUAL, replace(_IDM, steps=2500, rollout_steps=12_000), 0),
    "lewm-idm/cube": _entry("Cube", _light(600, 0.2), _IDM_AT_64, 0),
    "lewm-idm/scene": _entry("Scene", _light(1200, 0.2), _IDM_AT_64, 0),
    "lewm-idm/robocasapickplace": _entry("RoboCasaPickPlace", _light(2000), _IDM_AT_64, 0),
    "lewm-idm/robocasanav": _entry("RoboCasaNav", _light(2000), _IDM_AT_64, 0),
}
# fmt: on
_MADE = {
    name: replace(one, training=replace(one.training, objective=name.split("/")[0]))
    for name, one in _MADE.items()
}


def _best(
    name: str,
    settings: Mapping[str, Any],
    distillation: Distillation | None = None,
    episodes: tuple[int, float] | None = None,
    clearly_better: bool = True,
) -> AgentRecipe:
    """Another agent with other settings, and an encoder that is distilled on those episodes and detours."""
    made = _MADE[name]
    other = dict(made.other_data)
    if episodes and made.collection:
        other["distillation"] = replace(made.collection, episodes=episodes[0], detour_share=episodes[1])
    settings = {"stay": True, **settings}
    changes: dict[str, Any] = {"distillation": distillation, "settings": settings, "other_data": other}
    return replace(made, **changes, ships_as=name, clearly_better=clearly_better)


def _ours(task: str, data: Collection | None, steps: int, head_steps: int, **training: Any) -> AgentRecipe:
    """The one recipe, without the decoder that would make it too large to ship."""
    side = {"model_image_size": data.image_size} if data else {}
    made = whole_task_recipe(task, data, steps, head_steps, **side, **training)
    schedule, settings = replace(made.schedule, decoder_steps=0), {**made.settings, "stay": True}
    return replace(made, schedule=schedule, settings=settings, kept_latents=100, clearly_better=True)


def _direct(made: AgentRecipe, **search: Any) -> AgentRecipe:
    """Where plans to the goal itself do best on train windows. A decoder gets the proposer's room."""
    schedule = replace(made.schedule, subgoal_steps=0, decoder_steps=Schedule.offline_steps, retrace=False)
    settings = {**made.settings, **search, "subgoals": "goal"}
    return replace(made, schedule=schedule, settings=settings, kept_latents=1500)


def _earlier(made: AgentRecipe, recolour: bool = False, register: bool = False) -> AgentRecipe:
    """For agents with no servo loss and priors that AdamW trained. Only the encoder may `recolour`."""
    training, steps = made.training, made.schedule.offline_steps
    training = replace(training, batch_size=24, servo=False, recolour=recolour)
    schedule = replace(made.schedule, prior_steps=steps, subgoal_steps=steps, muon=False, recolour=False)
    settings = {**made.settings, "register": register}
    return _unretraced(replace(made, training=training, schedule=schedule, settings=settings))


def _unretraced(made: AgentRecipe) -> AgentRecipe:
    return replace(made, schedule=replace(made.schedule, retrace=False))


def _longer(made: AgentRecipe, prior_steps: int) -> AgentRecipe:
    """With more steps on the prior, whose errors go on falling."""
    return replace(made, schedule=replace(made.schedule, prior_steps=prior_steps))


def _passing(made: AgentRecipe) -> AgentRecipe:
    """For the agents whose priors are not sharp, and have not learned to land."""
    return _earlier(replace(made, schedule=replace(made.schedule, sharp_prior=False, landing_share=0.0)))


def _benchmark(task: str, episodes: int, steps: int, head_steps: int) -> AgentRecipe:
    made = _ours(task, _light(episodes), steps, head_steps)
    return replace(made, settings={**made.settings, **RETRYING}, other_data={"twins": Collection(3, 64)})


_TABLE = Collection(8000, 48, detour_share=0.3)
_VARIED = replace(_TABLE, varied_share=0.7)
_DEMOS = for_one_goal(_earlier(_ours("GymPushT", None, 4000, 12_000), recolour=True))
# What best/gympusht practised from. It has not been made again with those settings on.
_UNPRACTISED = _passing(_ours("GymPushT", None, 4000, 12_000, auxiliary_weight=0.0, muon=False))
_WIDELY = {"rollouts": 64, "weight": 0.8, "running_weight": 0.1}
_ROUTE = {"subgoals": "route", "search": "icem"}
# No graph covers every layout, so one plan must reach through the door.
_LONG_PLANS = {"search": "icem", "horizon": 10, "execute": 10, "samples": 1000, "clamp": True}

RECIPES = {
    **_MADE,
    "best/tworoom": _best("lewm/tworoom", _ROUTE, Distillation(), (2000, 0.0)),
    "best/pusht": _direct(_earlier(_ours("PushT", _VARIED, 9000, 20_000)), **_WIDELY),
    "best/pushobj": _direct(_longer(_ours("PushObj", _TABLE, 16_000, 24_000), 10_000), **RANKED),
    "best/wall": _best("lewm/wall", _ROUTE, Distillation(), (2000, 0.0), False),
    "best/wallrandom": _best("lewm-idm/wallrandom", _LONG_PLANS),
    "best/reacher": _best("lewm/reacher", {"search": "icem"}, Distillation(), None, False),
    "best/pointmazemedium": _best("lewm/pointmazemedium", _ROUTE, Distillation(), (300, 0.3)),
    # Its ball is 2 px on a floor of every hue.
    "best/pointmazelarge": _best("lewm/pointmazelarge", _ROUTE, Distillation(steps=10_000, hue=0.08)),
    "best/antumaze": _direct(_earlier(_ours("AntUMaze", _light(1500, 0.3), 6000, 12_000), recolour=True)),
    "best/cube": _direct(_earlier(_ours("Cube", _light(800, 0.2), 6000, 12_000), register=True)),
    "best/scene": _unretraced(_longer(_ours("Scene", _light(3000, 0.2), 14_000, 16_000), 12_000)),
    "best/ogbenchcubesingle": _longer(_benchmark("OGBenchCubeSingle", 600, 12_000, 20_000), 10_000),
    # For the seeds and the controls, which take several agents.
    "small/ogbenchcubesingle": _passing(_benchmark("OGBenchCubeSingle", 200, 6000, 14_000)),
    "best/ogbenchcubedouble": _earlier(_benchmark("OGBenchCubeDouble", 400, 11_000, 20_000)),
    "best/ogbenchscene": _passing(_benchmark("OGBenchScene", 300, 10_000, 20_000)),
    "demos/gympusht": replace(
        _DEMOS,
        schedule=replace(_DEMOS.schedule, subgoal_steps=0, prior_noise=0.3),
        settings={**_DEMOS.settings, "stay": False},
    ),
    # It goes straight to its one goal, and with a proposer too it would be too large to ship.
    "best/gympusht": replace(
        _UNPRACTISED,
        schedule=replace(_UNPRACTISED.schedule, subgoal_steps=0),
        settings={**_UNPRACTISED.settings, **TO_OWN_GOAL},
        practice=3000,
    ),
}


def recipe_for(task: str | None, objective: str = OBJECTIVES[0]) -> AgentRecipe:
    """What the single steps' commands default to: the entry of that task and objective, or the nearest."""
    name = (task or "").lower() if task in BUILT_IN else ""
    if found := RECIPES.get(f"{objective}/{name}"):
        return found
    nearest = RECIPES.get(f"lewm/{name}") or RECIPES.get(f"best/{name}")
    collection = (nearest and nearest.collection) or Collection()
    if objective == ACTIONS:
        return whole_task_recipe(task, collection, 4000, 12_000)
    if objective == _IDM.objective:
        small = replace(
            _IDM, encoder=Recipe.encoder, predictor_width=Recipe.predictor_width, rollout_steps=3000
        )
        return _entry(task or "", collection, small, 0)
    return _entry(task or "", collection, Recipe(objective, model_image_size=collection.image_size))


def collection_for(task: str) -> Collection:
    return recipe_for(task).collection or Collection()


def training_for(task: str, objective: str = OBJECTIVES[0]) -> Recipe:
    return recipe_for(task, objective).training
