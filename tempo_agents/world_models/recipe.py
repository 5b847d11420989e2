"""The recipes that world models are trained with."""

import math
from dataclasses import dataclass

from tempo_agents.networks import cosine_rate
from tempo_datasets.errors import (
    MAX_BATCH,
    MAX_SEED,
    MAX_WIDTH,
    require_at_most,
    require_between,
    require_choice,
    require_whole,
)
from tempo_datasets.streaming import POOL_BYTES

WARMUP_STEPS = 100
MAX_BATCH_PIXELS = 2**25
NOISE_RAMP = 0.3  # of the steps; at full strength from the start, noise would drown fresh keypoints
OBJECTIVES = ("lewm", "pldm", "lewm-idm")
ACTIONS = "actions"  # a further objective, for a compact model
ACTIONS_WEIGHTS = {"action": 1.0, "prediction": 0.5, "covariance": 0.05, "picture": 1.0}
AUXILIARY_WEIGHTS = {"moves": 1.0, "slow": 0.3, "keypoints": 1.0}
SERVO_WEIGHTS = {"action": 3.0, "servo": 8.0}
ACTION_HEAD_WIDTH = 128
# Appendix D's alpha, beta, gamma and zeta. Its other two terms have weight 0.
PLDM_WEIGHTS = {"std_loss": 18.0, "cov_loss": 12.0, "temp_align_loss": 0.2, "std_t_loss": 0.7}


class BaseRecipe:
    """What every recipe checks and works out. Each declares these fields, with its own defaults and help."""

    batch_size: int
    learning_rate: float
    weight_decay: float
    seed: int

    def __post_init__(self) -> None:
        require_whole(2, batch_size=self.batch_size)
        require_whole(0, seed=self.seed)
        require_at_most(MAX_SEED, seed=self.seed)
        require_at_most(MAX_BATCH, batch_size=self.batch_size)
        require_between(0, math.inf, learning_rate=self.learning_rate, weight_decay=self.weight_decay)

    def warmup(self, steps: int) -> int:
        """How many of `steps` the rate rises for."""
        return WARMUP_STEPS

    def rate_at(self, step: int, steps: int) -> float:
        return cosine_rate(self.learning_rate, step, steps, self.warmup(steps))


class JointRecipe(BaseRecipe):
    """For an encoder that learns with its predictor, and so needs a regulariser."""

    objective: str
    sigreg_weight: float
    idm_weight: float
    augment: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("objective", self.objective, [*OBJECTIVES, *[ACTIONS] * isinstance(self, Recipe)])
        require_between(0, math.inf, sigreg_weight=self.sigreg_weight, idm_weight=self.idm_weight)

    @property
    def loss_weights(self) -> dict[str, float]:
        regulariser = PLDM_WEIGHTS if self.objective == "pldm" else {"sigreg": self.sigreg_weight}
        return {"prediction": 1.0, **regulariser, **({"action": self.idm_weight} if self.action_head else {})}

    @property
    def action_head(self) -> int:
        """The width of the network that predicts actions from pairs of latents, or 0 if there is none."""
        return ACTION_HEAD_WIDTH if self.objective == "lewm-idm" else 0


@dataclass(frozen=True)
class Recipe(JointRecipe):
    """How a compact world model is trained."""

    objective: str = "lewm"
    """lewm (prediction and SIGReg), pldm (prediction, variance, covariance and smoothness), lewm-idm
    (lewm, and actions predicted from pairs of latents), or actions (the likelihood of the coming actions)."""
    steps: int = 3000
    """Gradient steps."""
    batch_size: int = 64
    """Clips of four frames in a step."""
    learning_rate: float = 2e-3
    """AdamW's peak rate, between a short warm-up and a cosine decay."""
    weight_decay: float = 1e-3
    """AdamW's weight decay."""
    seed: int = 0
    """Seeds the first weights and the order of clips."""
    sigreg_weight: float = 0.09
    """The weight of SIGReg in LeWM's objective. More of it makes the latent hold more of the scene."""
    model_image_size: int = 32
    """The side that frames are averaged down to. The data's frames must be at least as large."""
    keypoint_noise: float = 0.0
    """Noise on the keypoints, in half frames. It makes them follow a small thing, not the scenery."""
    subtract_scenery: bool = False
    """Subtract the data's median frame from every frame, so that only what moves is seen."""
    predictor_width: int = 128
    """Units in each of the predictor's two hidden layers."""
    rollout_steps: int = 0
    """Further gradient steps for the predictor alone, on three-block rollouts with the encoder frozen."""
    action_noise: float = 0.0
    """Noise on that stage's planned actions, in spreads. It blunts cues that a search would exploit."""
    single_scene_batches: bool = False
    """Draw each batch from one scene, so that the regulariser cannot be met by telling scenes apart."""
    idm_weight: float = 2.0
    """The weight of the action loss in lewm-idm's objective."""
    augment: bool = False
    """Give each training frame its own random colours and blur. Results then mark those shifts as seen."""
    encoder: str = "keypoints"
    """keypoints (two convolutions, 16 keypoints), or deep (three, and 32 keypoints with their heights)."""
    action_block: int = 5
    """The env steps in one prediction."""
    auxiliary_weight: float = 0.0
    """With the actions objective: the weight of the losses that keep the robot's place and idle things."""
    muon: bool = False
    """With the actions objective: train the encoder's matrices by Muon, which needs fewer steps."""
    recolour: bool = False
    """With the actions objective: give a frame the same latent under other light and colour settings."""
    servo: bool = False
    """With the actions objective: read the next move from keypoints too, and triple the action loss."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(
            1, steps=self.steps, predictor_width=self.predictor_width, action_block=self.action_block
        )
        require_whole(2, model_image_size=self.model_image_size)
        require_at_most(MAX_WIDTH, predictor_width=self.predictor_width)
        require_at_most(
            MAX_BATCH_PIXELS,
            **{"batch_size x model_image_size^2": self.batch_size * self.model_image_size**2},
        )
        require_whole(0, rollout_steps=self.rollout_steps)
        require_between(
            0,
            math.inf,
            keypoint_noise=self.keypoint_noise,
            action_noise=self.action_noise,
            auxiliary_weight=self.auxiliary_weight,
        )

    @property
    def loss_weights(self) -> dict[str, float]:
        if self.objective == ACTIONS:
            auxiliary = AUXILIARY_WEIGHTS.items() if self.auxiliary_weight else ()
            weights = ACTIONS_WEIGHTS | (SERVO_WEIGHTS if self.servo else {})
            return weights | {name: self.auxiliary_weight * weight for name, weight in auxiliary}
        return super().loss_weights

    def noise_at(self, step: int) -> float:
        return self.keypoint_noise * min(1, step / (NOISE_RAMP * self.steps)) ** 2


@dataclass(frozen=True)
class FullRecipe(JointRecipe):
    """How a full-size world model is trained. The defaults are those of the paper's appendices A and D."""

    objective: str = "lewm"
    """lewm (prediction and SIGReg), pldm (prediction, variance, covariance and smoothness), or lewm-idm
    (lewm, and actions predicted from pairs of latents)."""
    epochs: int = 10
    """Passes over the train split's clips."""
    steps: int | None = None
    """Gradient steps, in place of epochs."""
    batch_size: int = 128
    """Clips of four frames in a step, over all processes."""
    learning_rate: float = 5e-5
    """AdamW's peak rate, between a warm-up over 1% of the steps and a cosine decay."""
    weight_decay: float = 1e-3
    """AdamW's weight decay."""
    seed: int = 42
    """Seeds the first weights and the order of clips. The paper has 42, 43 and 44."""
    sigreg_weight: float = 0.09
    """The weight of SIGReg in LeWM's objective."""
    pool_gib: float = POOL_BYTES / 2**30
    """GiB of frames that clips are shuffled within, over all processes. More mixes more episodes."""
    encoder: str = "vit"
    """vit, or compact: the full-size predictor on 32 px keypoints, which a CPU can train."""
    single_scene_batches: bool = False
    """Draw each batch from one scene, as the paper does for LeWM on WallRandom."""
    idm_weight: float = 2.0
    """The weight of the action loss in lewm-idm's objective."""
    augment: bool = False
    """Give each training frame its own random colours and blur. Results then mark those shifts as seen."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(1, epochs=self.epochs, steps=1 if self.steps is None else self.steps)
        require_between(0, math.inf, pool_gib=self.pool_gib)

    def warmup(self, steps: int) -> int:
        return max(1, steps // 100)


@dataclass(frozen=True)
class Distillation(BaseRecipe):
    """How a new encoder is taught to give a trained one's latents."""

    episodes: int = 2000
    """The most train episodes to learn from, counted from the first."""
    steps: int = 4000
    """Gradient steps."""
    batch_size: int = 64
    """Frames in a step."""
    learning_rate: float = 4e-3
    """AdamW's peak rate, between a short warm-up and a cosine decay."""
    weight_decay: float = 1e-3
    """AdamW's weight decay."""
    seed: int = 0
    """Seeds the first weights, the order of frames and their augmentation."""
    hue: float = 0.0
    """Also rotate each frame's hue by up to this share of a turn, for a thing that is found by its colour."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(1, episodes=self.episodes, steps=self.steps)
        require_between(0, 0.5, hue=self.hue)

    def hue_at(self, step: int) -> float:
        """It grows from nothing, so that a fresh encoder first finds the thing in its own colour."""
        return self.hue * min(1, step / (NOISE_RAMP * self.steps)) ** 2


@dataclass(frozen=True)
class PatchRecipe(BaseRecipe):
    """How a patch-token model's predictor is trained."""

    encoder: str = "facebook/dinov2-small"
    """The frozen vision transformer: a name on the Hugging Face Hub, or a folder."""
    model_image_size: int = 224
    """The side that frames are resized to. At 112 they are encoded four times as fast."""
    grid: int = 4
    """The encoder's patch tokens are averaged down to this many a side."""
    frames: int = 10_000
    """About the most frames to encode and learn from, one block apart. Their latents are held in memory."""
    context_length: int = 1
    """Frames that the predictor sees. One will do where a frame shows the whole state."""
    predictor_width: int = 96
    """The width of the predictor's transformer."""
    depth: int = 2
    """Its layers."""
    steps: int = 3000
    """Gradient steps."""
    batch_size: int = 32
    """Three-block rollouts in a step."""
    learning_rate: float = 2e-3
    """AdamW's peak rate, between a short warm-up and a cosine decay."""
    weight_decay: float = 1e-3
    """AdamW's weight decay."""
    seed: int = 0
    """Seeds the first weights, the choice of episodes and the order of clips."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(1, steps=self.steps, frames=self.frames, predictor_width=self.predictor_width)
        require_at_most(MAX_WIDTH, predictor_width=self.predictor_width)
