"""Any data set, seen as an agent saw the one that it was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from tempo_agents.agent import TempoAgent
from tempo_datasets import Dataset, InputError
from tempo_datasets.dataset import PIXELS
from tempo_datasets.fingerprint import shows_another_scene
from tempo_datasets.frames import same_aspect
from tempo_datasets.joined import seen_by
from tempo_datasets.sensors import Sensors
from tempo_datasets.views import MINUS, Tiled

MOST_OUTSIDE = 0.1  # the share of a value's rows that may lie beyond the range that the agent can see


def as_trained(agent: TempoAgent, data: Dataset, same_scene: bool = True) -> Dataset:
    """With proprioception on the agent's scale. Data of other sensors is refused."""
    sensing = agent.parts.sensors
    camera = data.record.get("camera") or data.sources.get(PIXELS) or PIXELS
    fitted = {"sensors": asdict(sensing.tiles)} if sensing.tiles else {}
    wanted = _columns(fitted, sensing.camera or camera, sensing.position.name if sensing.position else None)
    if _columns(data.record, camera, data.record.get("targets_of")) != wanted:
        raise InputError(f"The agent was trained on other columns. Give --dataset 'PATH#{wanted}'.")
    if sensing.tiles and not isinstance(data, Tiled):
        return seen_by(data, sensing.tiles)
    if not isinstance(data, Tiled):
        for seen in sensing.scenery if data.frame_shape else ():
            _require_aspect(f"A frame of {data.name}", data.frame_shape, seen["shape"])
            if same_scene and "camera" in data.record and not sensing.camera:  # the names cannot tell
                with data.reading() as read:
                    (frame,) = read(PIXELS, 0, slice(0, 1))
                if shows_another_scene(seen, frame):
                    raise InputError(
                        f"{camera} is not the view that the agent was trained on. Name that one."
                    )
        return data
    sensors = Sensors(**fitted["sensors"])
    for name, shape in sensors.cameras.items():
        _require_aspect(f"{name} of {data.name}", data.record["sensors"]["cameras"][name], shape)
    for name, (low, high) in sensors.proprio.items():
        _require_range(data, name, np.array(low), np.array(high))
    return data.seen_by(sensors)


def _columns(record: Mapping[str, Any], camera: str, position: str | None) -> str:
    seen = [name for group in record.get("sensors", {}).values() for name in group] or [camera]
    return ",".join(seen + [f"{MINUS}{position}"] * bool(position))


def _require_aspect(name: str, shape: Sequence[int], trained: Sequence[int]) -> None:
    if not same_aspect(shape, trained):
        raise InputError(
            f"{name} is {shape[0]} x {shape[1]} px, another aspect than the {trained[0]} x {trained[1]} that "
            "the agent was trained on. Give data from the same camera."
        )


def _require_range(data: Dataset, name: str, low: np.ndarray, high: np.ndarray) -> None:
    if data.widths[name] != len(low):
        raise InputError(
            f"{name} of {data.name} has {data.widths[name]} values, and the agent's {len(low)}. "
            "Give data from the same robot."
        )
    values = np.concatenate(data.column(name, range(len(data)))).reshape(-1, len(low))
    outside = ((values < low) | (values > high)).mean(0) * (high > low)
    if outside[axis := outside.argmax()] > MOST_OUTSIDE:
        raise InputError(
            f"{name}[{axis}] of {data.name} runs from {values[:, axis].min():.3g} to "
            f"{values[:, axis].max():.3g}, and the agent can see {low[axis]:.3g} to {high[axis]:.3g}. "
            "Give it in the units of the training data."
        )
