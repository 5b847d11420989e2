"""The policy's settings, and LeRobot's names for an agent's sensors."""

from dataclasses import dataclass, field
from typing import NoReturn

from lerobot.configs.policies import PreTrainedConfig

AGENT = "agent.onnx"
STATE = "observation.state"
KEYS = {"pixels": "observation.image", "agent_pos": STATE, "proprio": STATE}
NO_TRAINING = "An exported agent cannot be trained. Make a new one with `tempo make`."


def key_of(sensor: str, camera: bool) -> str:
    if sensor.startswith("observation."):
        return sensor
    return KEYS.get(sensor, f"observation.images.{sensor}" if camera else f"observation.{sensor}")


@PreTrainedConfig.register_subclass("tempo")
@dataclass
class TempoConfig(PreTrainedConfig):
    goal: str | None = None  # a picture from the first camera, in place of the agent's saved goal
    hold: str | None = None  # zero or repeat, for an agent that does not know how to hold its robot still
    normalization_mapping: dict[str, str] = field(default_factory=dict)  # the file does its own scaling
    push_to_hub: bool = False

    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    def validate_features(self) -> None:
        """They were taken from the file."""

    def get_optimizer_preset(self) -> NoReturn:
        raise NotImplementedError(NO_TRAINING)

    def get_scheduler_preset(self) -> None:
        return None
