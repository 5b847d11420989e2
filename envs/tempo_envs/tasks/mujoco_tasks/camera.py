"""Drawing a MuJoCo scene. Every task draws through here, since mixing renderers corrupts frames."""

import atexit
import copy
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import mujoco
import numpy as np

from tempo_datasets.errors import InputError
from tempo_envs.tasks.mujoco_tasks import NO_GRAPHICS
from tempo_envs.tasks.mujoco_tasks.meshes import thin_meshes

Thin = Callable[[mujoco.MjModel], None]
LIGHT_SHADOW_SIZE, HIDDEN_GROUP = 512, 5
MESH_CELL = 0.006  # metres: about two pixels on the robot arm
FLOOR_TILES = 4  # from the middle to an edge; a software renderer spends its time on a finer floor
_renderers: weakref.WeakSet[mujoco.Renderer] = weakref.WeakSet()


def close_renderers_first() -> None:
    """Put our exit hook ahead of those so far. A renderer that outlives its display prints a traceback."""
    atexit.unregister(_close_renderers)
    atexit.register(_close_renderers)


def _close_renderers() -> None:
    for renderer in list(_renderers):
        renderer.close()


@contextmanager
def graphics_errors() -> Iterator[None]:
    try:
        yield
    except (ImportError, RuntimeError, mujoco.FatalError) as error:
        raise InputError(NO_GRAPHICS.format(str(error).rstrip("."))) from error


def _thin(model: mujoco.MjModel) -> None:
    model.vis.quality.offsamples = 0
    thin_meshes(model, MESH_CELL)


class Camera:
    """A view that never moves. Below the default quality, `thin` makes a copy of the model cheap to draw."""

    def __init__(
        self, model: mujoco.MjModel, view: int | mujoco.MjvCamera, size: int, quality: str, thin: Thin = _thin
    ) -> None:
        self._model, self._renderer, self._view = model, _renderer(model, size, quality, thin), view
        self._touch_up = np.zeros((size, size, 3), np.int16)
        if quality == "light":  # so that the scenery is the default's, pixel for pixel
            self._touch_up += _scenery(model, view, size, "default", thin)
            self._touch_up -= _scenery(model, view, size, quality, thin)

    def draw(self, data: mujoco.MjData) -> np.ndarray:
        drawn = self._renderer.model  # a copy, and Scene's buttons change colour
        drawn.geom_rgba, drawn.mat_rgba = self._model.geom_rgba, self._model.mat_rgba
        self._renderer.update_scene(data, self._view)
        return (self._renderer.render() + self._touch_up).clip(0, 255).astype(np.uint8)


class RidingCamera:
    """A view that moves with a body. It shows one group of geoms, and no sites."""

    def __init__(self, model: mujoco.MjModel, view: int, group: int, size: int, quality: str) -> None:
        self._model, self._renderer, self._view = model, _renderer(model, size, quality), view
        self._shown = mujoco.MjvOption()
        self._shown.geomgroup = np.arange(mujoco.mjNGROUP) == group
        self._shown.sitegroup[:] = 0

    def draw(self, data: mujoco.MjData) -> np.ndarray:
        mujoco.mj_forward(self._model, data)
        self._renderer.update_scene(data, self._view, self._shown)
        return self._renderer.render()


def _renderer(model: mujoco.MjModel, size: int, quality: str, thin: Thin = _thin) -> mujoco.Renderer:
    model = copy.copy(model)
    model.vis.global_.offwidth = model.vis.global_.offheight = size
    if quality != "default":
        model.vis.quality.shadowsize = LIGHT_SHADOW_SIZE
        planes = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        sizes = model.geom_size[planes]
        model.geom_size[planes, 2] = np.maximum(sizes[:, 2], sizes[:, :2].max(1) / FLOOR_TILES)
        thin(model)
    with graphics_errors():
        renderer = mujoco.Renderer(model, size, size)
    _renderers.add(renderer)
    close_renderers_first()
    if quality == "fast":
        renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
    return renderer


def _scenery(
    model: mujoco.MjModel, view: int | mujoco.MjvCamera, size: int, quality: str, thin: Thin
) -> np.ndarray:
    """The frame without the things that move."""
    model = copy.copy(model)
    model.geom_group[model.body_weldid[model.geom_bodyid] != 0] = HIDDEN_GROUP
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    with _renderer(model, size, quality, thin) as renderer:
        renderer.update_scene(data, view)
        return renderer.render()
