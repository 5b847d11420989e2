"""One scene of a RoboCasa task: drawn from a seed, or built again from what was stored of it."""

import re
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mujoco
import numpy as np
import robocasa
import robosuite
import yaml
from robocasa.models import fixtures
from robocasa.utils.env_utils import compute_robot_base_placement_pose
from robocasa.utils.object_utils import get_pos_after_rel_offset

from tempo_datasets.errors import InputError
from tempo_envs.tasks.angles import rotation
from tempo_envs.tasks.kitchen.controls import ARM, ITEM, Controls
from tempo_envs.tasks.kitchen.floor import FloorGrid
from tempo_envs.tasks.kitchen.install import missing_assets
from tempo_envs.tasks.kitchen.robot import Pose, Sight
from tempo_envs.tasks.kitchen.scenery import Scenery
from tempo_envs.tasks.mujoco_tasks.camera import RidingCamera

LAYOUT = STYLE = 2  # one wall and an island
VIEW, VISUAL_GROUP = "robot0_agentview_left", 1
# The actions have no wrist axis, so the thing to carry is round.
ROUND_THINGS = ["apple", "kiwi", "lemon", "lime", "onion", "orange", "peach", "tangerine", "tomato"]
OPTIONS: dict[str, dict[str, Any]] = {"PickPlaceCounterToSink": {"obj_groups": ROUND_THINGS}}
STOPS = (
    fixtures.Sink,
    fixtures.Stovetop,
    fixtures.Fridge,
    fixtures.Microwave,
    fixtures.Dishwasher,
    fixtures.CoffeeMachine,
    fixtures.Toaster,
)
BASIN_SPOTS = np.array([(side, -0.1) for side in (-0.15, 0, 0.15)])  # as shares of its size, clear of the tap
LIBRARY = Path(robocasa.models.assets_root) / "objects"
_COUNTER_REGIONS = fixtures.Counter.get_reset_regions
_parsed = cache(yaml.safe_load)


class RoboCasaKitchen:
    def __init__(self, task: str, source: int | Scenery) -> None:
        stored = source if isinstance(source, Scenery) else None
        seed = source.seed if isinstance(source, Scenery) else source
        self.env = _open_env(task, seed, stored)
        self._controls, self._cameras = Controls(self.env), dict[tuple[int, str], RidingCamera]()
        self._model = model = self._controls.model
        scenery = self._describe(seed)
        if stored:
            if scenery.poses.keys() != stored.poses.keys() or not np.allclose(scenery.census, stored.census):
                raise _other_assets()
            for name, pose in stored.poses.items():
                model.body(name).pos, model.body(name).quat = pose[:3], pose[3:]
        mujoco.mj_setConst(model, mujoco.MjData(model))
        self.scenery = (stored or scenery).text()
        self.start = self._controls.first_state()

    def step(self, state: np.ndarray, command: np.ndarray) -> np.ndarray:
        return self._controls.step(state, command)

    def _describe(self, seed: int) -> Scenery:
        env, model = self.env, self._model
        fixed = map(model.body, np.flatnonzero((model.body_parentid == 0) & (model.body_dofnum == 0)))
        return Scenery(
            int(env.layout_id),
            int(env.style_id),
            seed,
            {name: Path(one.mjcf_path).relative_to(LIBRARY).as_posix() for name, one in env.objects.items()},
            {body.name: [*body.pos.tolist(), *body.quat.tolist()] for body in fixed},
            [model.nq, model.ngeom, model.nmeshvert, float(model.geom_size.sum())],
        )

    def draw(self, state: np.ndarray, size: int, quality: str) -> np.ndarray:
        if (look := (size, quality)) not in self._cameras:
            self._cameras[look] = RidingCamera(self._model, self._model.camera(VIEW).id, VISUAL_GROUP, *look)
        self._controls.load(state)
        return self._cameras[look].draw(self._controls.data)

    def floor_grid(self) -> FloorGrid:
        floors, footprints = list[np.ndarray](), list[np.ndarray]()
        for one in self.env.fixtures.values():
            if isinstance(one, fixtures.Wall | fixtures.Box):
                (floors if isinstance(one, fixtures.Floor) else footprints).append(self._corners(one))
            elif isinstance(one, fixtures.Fixture) and one.width:  # a panel has none, and is under a counter
                footprints.append(np.array(one.get_ext_sites(all_points=True, relative=False)))
        return FloorGrid(floors, footprints)

    def _corners(self, box: Any) -> np.ndarray:
        name, signs = box.contact_geoms[0], np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1
        placed = self._controls.data.geom(name)
        return placed.xpos + (signs * self._model.geom(name).size) @ placed.xmat.reshape(3, 3).T

    def stops(self) -> list[Pose]:
        others = [one for one in self.env.fixtures.values() if isinstance(one, STOPS)]
        return [self._stand_at(one) for one in (self.env.target_fixture, *others)]

    def _stand_at(self, fixture: Any) -> Pose:
        base, (_, _, heading) = compute_robot_base_placement_pose(self.env, fixture)
        sight = Sight.of(self.start)
        return Pose(base[:2] + rotation(heading) @ sight.to_own_frame(sight.pivot - sight.base), heading)

    def spots(self) -> tuple[Pose, np.ndarray, np.ndarray]:
        env, item = self.env, Sight.of(self.start).item
        places = [
            get_pos_after_rel_offset(env.sink, np.add(basin["offset"], [*(share * basin["size"]), 0]))
            for basin in env.sink.get_reset_regions().values()
            for share in BASIN_SPOTS
        ]
        other = env.object_placements["distr_sink"][0]
        floor = max(places, key=lambda place: np.linalg.norm(place - other))
        return self._stand_at(env.sink), floor - [0, 0, env.objects[ITEM].bottom_offset[2]], item


def _open_env(task: str, seed: int, stored: Scenery | None) -> Any:
    controllers = robosuite.load_composite_controller_config(robot="PandaOmron")
    controllers["body_parts"][ARM]["input_type"] = "absolute"
    env = robosuite.make(
        task,
        robots="PandaOmron",
        controller_configs=controllers,
        initialization_noise=None,  # the arm's controller remembers its first posture
        has_offscreen_renderer=False,
        use_camera_obs=False,
        renderer="mujoco",
        layout_and_style_ids=[(stored.layout, stored.style) if stored else (LAYOUT, STYLE)],
        seed=seed,
        **OPTIONS.get(task, {}),
    )
    if stored:
        models = {name: (LIBRARY / path).as_posix() for name, path in stored.objects.items()}
        if not all(Path(path).is_file() for path in models.values()):
            raise _other_assets()
        drawn = env._get_obj_cfgs
        env._get_obj_cfgs = lambda: [{**one, "obj_groups": models[one["name"]]} for one in drawn()]
    try:
        with (
            patch.object(fixtures.Counter, "get_reset_regions", _in_order_of_place),
            # RoboCasa parses the same catalogues again for every fixture, which is most of a scene's time.
            patch.object(yaml, "safe_load", lambda file: deepcopy(_parsed(file.read()))),
        ):
            env.reset()
    except FileNotFoundError as error:
        raise missing_assets(error.filename) from error
    except ValueError as error:
        if unopened := re.search("Error opening file '(.*)'", str(error)):  # MuJoCo's words
            raise missing_assets(unopened[1]) from error
        raise
    return env


def _in_order_of_place(*arguments: Any, **keywords: Any) -> dict[str, Any]:
    """RoboCasa orders a counter's regions by memory address, so a seed would differ between processes."""
    regions = _COUNTER_REGIONS(*arguments, **keywords)
    return dict(zip(regions, sorted(regions.values(), key=lambda one: tuple(one["offset"])), strict=True))


def _other_assets() -> InputError:
    return InputError(
        "This episode's scene was stored with another version of RoboCasa or of its assets, and cannot be "
        "built again here. Install that version, or collect the data set again."
    )
