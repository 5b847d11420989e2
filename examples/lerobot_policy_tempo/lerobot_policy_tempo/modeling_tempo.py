"""The policy: LeRobot's batches in, and a driver for each of their robots."""

from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
from lerobot.policies.pretrained import PreTrainedPolicy
from PIL import Image, ImageOps
from torch import Tensor

from lerobot_policy_tempo.configuration_tempo import AGENT, NO_TRAINING, TempoConfig, key_of
from lerobot_policy_tempo.driver import Driver, Exported


class TempoPolicy(PreTrainedPolicy):
    config_class, name = TempoConfig, "tempo"

    def __init__(self, config: TempoConfig, **_: Any) -> None:
        super().__init__(config)
        if config.pretrained_path is None:
            raise ValueError("Give --policy.path a folder from `python -m lerobot_policy_tempo`.")
        goal = None
        if config.goal:
            with Image.open(Path(config.goal).expanduser()) as picture:
                goal = np.array(ImageOps.exif_transpose(picture).convert("RGB"))[None]
        self.agent = Exported(Path(config.pretrained_path) / AGENT)
        self._aim = self.agent.checked(goal, config.hold)
        self.reset()

    @classmethod
    def from_pretrained(
        cls, pretrained_name_or_path: str | Path, *, config: TempoConfig | None = None, **_: Any
    ) -> Self:
        """From a local folder. Its weights are in the ONNX file."""
        config = config or TempoConfig.from_pretrained(pretrained_name_or_path)
        config.pretrained_path = Path(pretrained_name_or_path)
        return cls(config).eval()

    def reset(self) -> None:
        self.drivers: list[Driver] = []

    def select_action(self, batch: dict[str, Tensor], **_: Any) -> Tensor:
        about = self.agent.about
        seen = {name: _frames(batch[key_of(name, camera=True)]) for name in about["cameras"]}
        seen |= {name: batch[key_of(name, camera=False)].float().cpu().numpy() for name in about["vectors"]}
        rows = [dict(zip(seen, row, strict=True)) for row in zip(*seen.values(), strict=True)]
        # Seeded from torch's stream, which LeRobot's --seed sets.
        self.drivers = self.drivers or [
            Driver(self.agent, *self._aim, int(torch.randint(2**31, ()))) for _ in rows
        ]
        actions = [driver.step(row) for driver, row in zip(self.drivers, rows, strict=True)]
        return torch.from_numpy(np.stack(actions))

    def predict_action_chunk(self, batch: dict[str, Tensor], **_: Any) -> NoReturn:
        raise NotImplementedError("This policy must see every step. Use synchronous inference.")

    def forward(self, batch: dict[str, Tensor]) -> NoReturn:
        raise NotImplementedError(NO_TRAINING)

    def get_optim_params(self) -> NoReturn:
        raise NotImplementedError(NO_TRAINING)


def _frames(images: Tensor) -> np.ndarray:
    """LeRobot's `(B, 3, H, W)` shares of 1, as the camera gave them."""
    levels = (255 * images).round() if images.is_floating_point() else images
    return levels.byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
