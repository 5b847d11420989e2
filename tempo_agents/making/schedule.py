"""How long each part of an agent is fitted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from tempo_agents.metric.learner import OFFLINE_STEPS
from tempo_agents.planning.settings import Settings
from tempo_agents.prior.flow_examples import LATENT_NOISE
from tempo_datasets.errors import InputError, require_at_most, require_between, require_whole

ROUNDS, ROUND_EPISODES, MAX_ROUNDS = 8, 50, 1000  # the paper's, and a limit
PRIOR_STEPS_A_STEP = 2  # of the distance's offline steps


class FirstFit(NamedTuple):
    """The examples that an agent's flows first learned from. The defaults are for records that lack them."""

    landing_share: float = 0.0
    prior_noise: float = LATENT_NOISE
    recolour: bool = False
    retrace: bool = False

    @classmethod
    def of(cls, provenance: Mapping[str, Any]) -> Self:
        return cls(**{name: one for name, one in provenance.get("fit", {}).items() if name in cls._fields})


@dataclass(frozen=True)
class Schedule:
    """How long each part of an agent is fitted. The defaults for the distance are the paper's."""

    offline_steps: int = OFFLINE_STEPS
    """Gradient steps on the recorded episodes."""
    online_rounds: int = ROUNDS
    """Rounds in which the planner collects episodes, and F_phi goes on learning."""
    round_episodes: int = ROUND_EPISODES
    """Episodes in a round, run side by side."""
    offset: int | None = None
    """How many steps away the goals of the online rounds are. By default 75, and 40 on the Wall tasks."""
    kappa: int = 25
    """The steps that have unit length."""
    max_gap: int = 75
    """The most steps that the distance is calibrated to."""
    frames: int | None = None
    """About the most recorded frames to encode. By default all, and 10,000 for a full-size model."""
    prior_steps: int | None = None
    """Gradient steps on the action prior. By default twice the offline steps, and 0 leaves the prior out."""
    decoder_steps: int | None = None
    """Gradient steps on the decoder of imagined frames. By default the offline steps, and 0 leaves it out."""
    subgoal_steps: int = 0
    """Gradient steps on the proposer of subgoals. With any, the prior is the flow that follows them."""
    sharp_prior: bool = True
    """Whether a new flow prior reads the goal's keypoints, and learns by errors that are not squared."""
    landing_share: float = 0.15
    """The share of a flow prior's examples that stop at a goal within a block, where 0 is no move."""
    prior_noise: float = LATENT_NOISE
    """The noise on the latents that a flow prior learns from, as a share of their spread."""
    recolour: bool = False
    """Whether a flow prior and a proposer also learn from recoloured frames, toward goals that are not."""
    retrace: bool = False
    """Whether the distance and a new proposer also learn toward goals that look like an episode's start."""
    muon: bool = False
    """Whether a flow prior and a proposer learn by Muon, on four times the batch. It needs fewer steps."""
    one_goal: bool = False
    """Whether all episodes end at one goal. A flow prior then mostly learns toward any episode's end."""

    def __post_init__(self) -> None:
        require_whole(
            0,
            offline_steps=self.offline_steps,
            online_rounds=self.online_rounds,
            prior_steps=self.prior_steps or 0,
            subgoal_steps=self.subgoal_steps,
            decoder_steps=self.decoder_steps or 0,
        )
        require_whole(1, round_episodes=self.round_episodes, kappa=self.kappa, max_gap=self.max_gap)
        require_whole(1, frames=1 if self.frames is None else self.frames)
        require_at_most(MAX_ROUNDS, online_rounds=self.online_rounds, round_episodes=self.round_episodes)
        require_between(0, 1, landing_share=self.landing_share, prior_noise=self.prior_noise)
        if self.max_gap < self.kappa:
            raise InputError(f"max_gap={self.max_gap} must be at least kappa={self.kappa}.")

    def spelt_out(self) -> Self:
        """With a number for each part's steps."""
        offline = self.offline_steps
        usual: dict[str, Any] = {"prior_steps": PRIOR_STEPS_A_STEP * offline, "decoder_steps": offline}
        return replace(self, **{name: steps for name, steps in usual.items() if getattr(self, name) is None})

    def just_for(self, settings: Settings, decoder: bool = False) -> Self:
        """Without the parts that those settings do not use."""
        if settings.subgoals == "learned":
            raise InputError('subgoals="learned" can no longer be fitted. Use subgoals="proposed".')
        steps = max(1, PRIOR_STEPS_A_STEP * self.offline_steps)
        return replace(
            self,
            prior_steps=steps * settings.needs_prior,
            subgoal_steps=steps * (settings.subgoals == "proposed"),
            decoder_steps=max(1, self.offline_steps) * decoder,
        )
