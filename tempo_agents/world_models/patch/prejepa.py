"""A model with a token for each patch, stable-worldmodel's PreJEPA (DINO-WM), behind our two calls."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tempo_agents.world_models.full.vit import imagenet_pixels
from tempo_agents.world_models.large import LargeModel
from tempo_datasets.errors import InputError
from tempo_datasets.frames import resize


class PreJepaWorldModel(LargeModel):
    """A world model made of stable-worldmodel's PreJEPA, which has a token for each image patch.

    The latent is the pixel part of every token, in a row. The action's part stays inside the rollout.

    Its squared distance is the model's own criterion, a mean, times the latent's width. So the blend ranks
    plans as it would with that criterion as its first term.

    Args:
        action_mean: The mean of the scaler that it was trained with, a number for each axis of the action.
        action_std: That scaler's standard deviations.
    """

    def __init__(
        self,
        model: Any,
        action_mean: Sequence[float],
        action_std: Sequence[float],
        *,
        image_size: int = 224,
        action_block: int = 5,
    ) -> None:
        if not hasattr(model, "replace_action_in_embedding"):
            raise InputError(
                f"A {type(model).__name__} is not stable-worldmodel's PreJEPA. Try SwmWorldModel."
            )
        super().__init__(len(action_mean), action_block, model.history_size)
        self.model, self.image_size = model, image_size
        if action_mean:
            self.set_scaler(action_mean, action_std)

    def adaptable(self) -> tuple[list[Tensor], float]:
        """Refuses, since a pretrained encoder is not among this model's weights."""
        raise InputError("adapt=True cannot tune a patch-token model's pretrained encoder. Leave it out.")

    def encode(self, frames: Tensor) -> Tensor:
        sized = torch.from_numpy(resize(frames.cpu().numpy(), self.image_size)).to(frames.device)
        pixels = imagenet_pixels(sized)
        tokens = self.model.encode({"pixels": pixels.reshape(-1, 1, *pixels.shape[-3:])}, emb_keys=[])["emb"]
        return tokens.reshape(*frames.shape[:-3], -1)

    def predict(self, latents: Tensor, blocks: Tensor) -> Tensor:
        """The latent after each of `(N, T, D)` latents, given the `(N, T, A)` block that leaves each."""
        tokens = latents.unflatten(-1, (self.model.predictor.num_patches, -1))
        moves = self.model.extra_encoders["action"](self.standardise(blocks))
        joined = torch.cat([tokens, moves[:, :, None].expand(*tokens.shape[:3], -1)], dim=-1)
        return self.model.predict(joined)[..., : tokens.shape[-1]].flatten(2)

    def rollout(self, latents: Tensor, past_actions: Tensor, candidates: Tensor) -> Tensor:
        if not self.can_plan:
            raise InputError(
                "This agent has an encoder and no predictor: it gives steps_to_goal, and no plans."
            )
        if others := [name for name in self.model.extra_encoders if name != "action"]:
            raise InputError(
                f"This PreJEPA also reads {', '.join(others)}, and an agent sees frames only. "
                "Plan with it inside stable-worldmodel, through TempoCostable."
            )
        samples, seen = candidates.shape[1], latents.shape[1]
        path = list(latents.repeat_interleave(samples, 0).unbind(1))
        blocks = torch.cat([past_actions.repeat_interleave(samples, 0), candidates.flatten(0, 1)], 1)
        for end in range(seen, blocks.shape[1] + 1):
            window = slice(max(0, end - self.model.history_size), end)
            path.append(self.predict(torch.stack(path[window], 1), blocks[:, window])[:, -1])
        return torch.stack(path[seen:], 1).unflatten(0, (-1, samples))
