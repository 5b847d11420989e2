"""Episodes written by each format's own library."""

import h5py
import hdf5plugin
import numpy as np

from tempo_envs.collection import record_episode
from tempo_envs.registry import resolve

STATE_COLUMNS = {
    "tworoom": lambda states: {"proprio": states, "pos_agent": states, "pos_target": 0 * states},
    "pusht": lambda states: {"state": states, "proprio": states[:, [0, 1, 5, 6]]},
    "reacher": lambda states: {"qpos": states[:, :2], "qvel": states[:, 2:]},
    "cube": lambda states: {
        "qpos": states[:, :21],
        "qvel": states[:, 21:],
        "privileged_block_0_pos": states[:, 14:17],
    },
}


def record(task, count, steps, image_size=32, quality="light"):
    with resolve(task).task.make_simulator(image_size=image_size, render_quality=quality) as simulator:
        simulator.episode_steps = steps
        return [record_episode(simulator, seed) for seed in range(count)]


def columns_of(episode, task=None, last_action=np.nan):
    action = np.append(episode.actions, np.full((1, episode.actions.shape[1]), last_action, np.float32), 0)
    return {
        "pixels": episode.frames,
        "action": action,
        **(STATE_COLUMNS[task](episode.states) if task else {}),
    }


def flat(episodes, task=None, last_action=np.nan):
    each = [columns_of(one, task, last_action) for one in episodes]
    return {name: np.concatenate([one[name] for one in each]) for name in each[0]}


def lengths_of(episodes):
    return np.array([len(one.frames) for one in episodes])


def write_hdf5(path, columns):
    with h5py.File(path, "w") as file:
        for name, rows in columns.items():
            packing = (
                {"chunks": (min(100, len(rows)), *rows.shape[1:]), **hdf5plugin.Blosc()}
                if name == "pixels"
                else {}
            )
            file.create_dataset(name, data=rows, **packing)
    return path


def write_published(path, task, episodes):
    """The published layout, with each data set's quirks."""
    columns, lengths = flat(episodes, task, 0.5 if task == "pusht" else np.nan), lengths_of(episodes)
    columns["action"] = columns["action"].astype(np.float64 if task == "reacher" else np.float32)
    columns["episode_idx" if task == "pusht" else "ep_idx"] = np.repeat(np.arange(len(lengths)), lengths)
    return write_hdf5(path, {**columns, "ep_len": lengths, "ep_offset": lengths.cumsum() - lengths})


def write_swm(path, kind, episodes, task=None):
    from stable_worldmodel.data.format import get_format

    with get_format(kind).open_writer(path) as writer:
        writer.write_episodes(
            {name: list(rows) for name, rows in columns_of(one, task).items()} for one in episodes
        )
    return path


def write_minari(name, space, action_space, episodes):
    """`episodes` are pairs of observations and actions."""
    import minari
    from minari.data_collector import EpisodeBuffer

    buffers = [
        EpisodeBuffer(
            observations=seen,
            actions=actions,
            rewards=[0.0] * len(actions),
            terminations=[False] * len(actions),
            truncations=[False] * (len(actions) - 1) + [True],
        )
        for seen, actions in episodes
    ]
    minari.create_dataset_from_buffers(name, buffers, observation_space=space, action_space=action_space)
    return f"minari:{name}"


def write_videos(folder, episodes, fps=10):
    import imageio.v2 as imageio

    folder.mkdir(exist_ok=True)
    for index, frames in enumerate(episodes):
        imageio.mimwrite(
            folder / f"take {fps}-{index:02}.mp4", frames, fps=fps, quality=10, pixelformat="yuv444p"
        )
    return folder


def write_encoder(folder):
    """A DINOv2 of one small layer, with random weights."""
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(
        hidden_size=72, num_hidden_layers=1, num_attention_heads=2, image_size=32, patch_size=4
    )
    Dinov2Model(config).save_pretrained(folder)
    return folder
