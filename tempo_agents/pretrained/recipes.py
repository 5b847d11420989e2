"""How the shipped agents are made. A task is listed only where it departs from the shared settings."""

from tempo_agents.world_models.recipe import Recipe
from tempo_envs.collection import Collection

_COLLECTIONS = {
    "PushT": Collection(detour_share=0.5),
    "PushObj": Collection(detour_share=0.5),
    "Reacher": Collection(episodes=800, render_quality="light"),
    "PointMazeMedium": Collection(episodes=600, render_quality="light", detour_share=0.3),
    "PointMazeLarge": Collection(episodes=600, image_size=64, render_quality="light", detour_share=0.3),
    "AntUMaze": Collection(episodes=1500, image_size=64, render_quality="light", detour_share=0.5),
    "Cube": Collection(episodes=900, render_quality="light", detour_share=0.7),
    "Scene": Collection(episodes=700, render_quality="light", detour_share=0.7),
}
_RECIPES = {
    "PushT": Recipe(steps=20_000, sigreg_weight=0.12, predictor_width=256, rollout_steps=45_000),
    "PushObj": Recipe(steps=20_000, sigreg_weight=0.12, predictor_width=256, rollout_steps=45_000),
    "WallRandom": Recipe(single_scene_batches=True),
    "Reacher": Recipe(rollout_steps=5000),
    "PointMazeMedium": Recipe(keypoint_noise=0.03, rollout_steps=5000),
    "PointMazeLarge": Recipe(model_image_size=64, keypoint_noise=0.02, rollout_steps=5000),
    "AntUMaze": Recipe(model_image_size=64, keypoint_noise=0.005, predictor_width=256, rollout_steps=12_000),
    "Cube": Recipe(steps=6000, keypoint_noise=0.03, predictor_width=256, rollout_steps=12_000),
    "Scene": Recipe(steps=6000, keypoint_noise=0.03, predictor_width=256, rollout_steps=12_000),
}


def collection_for(task: str) -> Collection:
    return _COLLECTIONS.get(task, Collection())


def recipe_for(task: str) -> Recipe:
    return _RECIPES.get(task, Recipe())
