"""The sizes of a compact world model."""

from dataclasses import asdict, dataclass

from tempo_datasets.errors import require_choice, require_whole


@dataclass(frozen=True)
class CompactConfig:
    """The sizes of a compact world model.

    Attributes:
        action_head: The width of `lewm-idm`'s head, or 0 for none.
        choices: The values that an axis of a discrete action can take, or 0 for continuous actions.
        cameras: With more than one, or with `proprio` further values, a frame has a tile for each.
        core: If not 0, the latent is so many learned values, and then the keypoints and proprioception.
    """

    action_dim: int
    image_size: int = 32
    channels: int = 16
    keypoints: int = 16
    latent_dim: int = 32
    hidden: int = 128
    context_length: int = 3
    action_block: int = 5
    predictor_width: int = 128
    subtract_scenery: bool = False
    encoder: str = "keypoints"
    action_head: int = 0
    choices: int = 0
    cameras: int = 1
    proprio: int = 0
    core: int = 0

    def __post_init__(self) -> None:
        sizes = asdict(self)
        del sizes["subtract_scenery"]
        require_choice("encoder", sizes.pop("encoder"), ["keypoints", "deep"])
        require_whole(0, **{name: sizes.pop(name) for name in ("action_head", "choices", "proprio", "core")})
        require_whole(1, **sizes)
