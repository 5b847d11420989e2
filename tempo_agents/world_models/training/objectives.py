"""The training objectives. All predict the next latent, and they differ in what keeps it informative."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from tempo_agents.world_models.compact.model import CompactWorldModel
from tempo_agents.world_models.recipe import JointRecipe

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "ale-py not found")
    from stable_worldmodel.wm.loss import PLDMLoss, SIGReg

SIGREG_PROJECTIONS = 64


def prediction_error(model: CompactWorldModel, latents: Tensor, blocks: Tensor) -> Tensor:
    """Predict every frame of a `(B, C + 1, D)` clip from those before it, as a causal predictor does.

    Missing history is the first frame held still, which is also how the agent starts an episode.
    """
    context = model.context_length
    held = [latents[:, 0]] * (context - 1) + list(latents.unbind(1))
    still = model.standardise(torch.zeros_like(blocks[:, 0]))
    moves = [still] * (context - 1) + list(model.standardise(blocks).unbind(1))
    predicted = [model.predict(held[t : t + context], moves[t : t + context]) for t in range(context)]
    return nn.functional.mse_loss(torch.stack(predicted, dim=1), latents[:, 1:])


def rollout_error(model: CompactWorldModel, latents: Tensor, blocks: Tensor) -> Tensor:
    """Predict all of a `(B, C + H, D)` clip's last H frames from its first C, as the planner does."""
    context = model.context_length
    path = model.rollout(latents[:, :context], blocks[:, : context - 1], blocks[:, None, context - 1 :])
    return nn.functional.mse_loss(path[:, 0], latents[:, context:])


def action_error(model: Any, latents: Tensor, blocks: Tensor, later: Tensor | None = None) -> Tensor:
    """Predict each block of a clip from its frame and the next, the clip's last, and a `later` one."""
    here, steps = latents[:, :-1], blocks.shape[1]
    ends = [latents[:, -1], *([] if later is None else [later])]
    theres = torch.stack([latents[:, 1:], *(end[:, None].expand(-1, steps, -1) for end in ends)])
    predicted = model.action_head(here.expand_as(theres), theres)
    return nn.functional.smooth_l1_loss(predicted, model.standardise(blocks).expand_as(predicted))


class Objective(nn.Module):
    """The weighted sum of a recipe's loss terms."""

    def __init__(self, recipe: JointRecipe, projections: int = SIGREG_PROJECTIONS) -> None:
        super().__init__()
        self.name, self.weights = recipe.objective, recipe.loss_weights
        self.regulariser = PLDMLoss() if self.name == "pldm" else SIGReg(num_proj=projections)

    def forward(self, latents: Tensor, prediction: Tensor, **further: Tensor) -> dict[str, Tensor]:
        """Each term, and their weighted sum as `total`."""
        terms = {"prediction": prediction, **further}
        if "sigreg" in self.weights:
            terms["sigreg"] = self.regulariser(latents.transpose(0, 1))
        else:
            terms |= self.regulariser(latents)
        total = torch.stack([weight * terms[term] for term, weight in self.weights.items()]).sum()
        return {"total": total, **{term: terms[term] for term in self.weights}}
