"""Training an encoder by the likelihood of the coming actions, given the present frame and a later one.

An action depends on small things, such as the cube that is about to be grasped, so the latent keeps them.
"""

from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn

from tempo_agents.networks import MODES, WIDTH, Mixture, Residual, mlp
from tempo_agents.world_models.compact.encoders import DETAIL
from tempo_agents.world_models.compact.model import CompactWorldModel
from tempo_agents.world_models.recipe import NOISE_RAMP, Recipe
from tempo_agents.world_models.training.camera import disturb, recolour
from tempo_agents.world_models.training.clips import Clips
from tempo_agents.world_models.training.optimisation import Stage

AHEAD = ((1, 1), (2, 6), (7, 21))  # the blocks from a clip's first frame to each of its others
COMING_BLOCKS = 4  # whose mean actions are predicted
THUMBNAIL, SAMPLE_FRAMES = 32, 1000
CATCH_UP = 0.15  # of the steps
SLOW_VALUES = 12
TWINS, TWINS_FROM, TWINS_WEIGHT = 6, 0.5, 10.0  # pairs of each kind in a step, and when twins begin


class Heads(nn.Module):
    """What the losses read the latent with. None is kept."""

    median: Tensor
    whitening: Tensor
    spread: Tensor

    def __init__(self, model: CompactWorldModel, pictures: Tensor, servo: bool = False) -> None:
        super().__init__()
        core, width = model.config.core, model.config.latent_dim
        self.actions = Residual(width + 2 * core, MODES * (1 + 2 * COMING_BLOCKS * model.action_dim), 1)
        self.next = mlp(core + model.action_block * model.action_dim, WIDTH, core)
        # Whitened colours and standardised pixels make a small, rare thing count as much as a large one.
        small = _thumbnails(pictures)
        self.register_buffer("median", small.median(0).values)
        colours = (small - self.median).flatten(0, 1)
        sizes, axes = torch.linalg.eigh(colours.T @ colours / len(colours))
        self.register_buffer("whitening", axes / (sizes + 1).sqrt())
        spread = ((small - self.median) @ self.whitening).square().mean((0, 2)).sqrt()[:, None]
        self.register_buffer("spread", spread + spread.mean() + 1e-3)
        self.picture = mlp(core, WIDTH // 2, small[0].numel())
        self.moves = nn.Linear(width - core, model.action_dim, bias=False)
        self.slow = nn.Linear(core, SLOW_VALUES, bias=False)
        self.keypoints = mlp(core, WIDTH // 2, width - core)
        self.servo = Residual(2 * width - core, model.action_dim, 1) if servo else nn.Identity()

    def auxiliary_errors(self, cores: Tensor, keypoints: Tensor, sums: Tensor) -> dict[str, Tensor]:
        """For `(clips, frames, ...)` latents, and the summed actions of all but each clip's last frame."""
        # Where actions are velocities, their sum says exactly how far the robot went, depth included.
        drift = 3 * self.moves(keypoints[:, :-1]) - sums
        # Time-contrastive: only things that were left alone tell which frames are of one clip.
        slow, clips = self.slow(cores), torch.arange(len(cores), device=cores.device)
        apart = (slow[:, None, :2] - slow[None, :, 2:].flip(2)).abs().sum(-1)
        return {
            "moves": (drift - drift.roll(1, 1)).abs().mean(),
            "slow": nn.functional.cross_entropy(-apart, clips[:, None].expand(-1, 2)),
            "keypoints": nn.functional.mse_loss(self.keypoints(cores), keypoints.detach()),
        }

    def picture_error(self, cores: Tensor, pictures: Tensor) -> Tensor:
        wanted = (_thumbnails(pictures) - self.median) @ self.whitening / self.spread
        return nn.functional.mse_loss(self.picture(cores), wanted.flatten(1))


def _thumbnails(pictures: Tensor) -> Tensor:
    """`(N, pixels, 3)`."""
    small = nn.functional.avg_pool2d(
        pictures.permute(0, 3, 1, 2).float(), max(1, pictures.shape[1] // THUMBNAIL)
    )
    return small.permute(0, 2, 3, 1).flatten(1, 2)


def coming_actions_stage(
    model: CompactWorldModel, clips: Clips, recipe: Recipe, trained: bool, twins: Clips | None = None
) -> Stage:
    """A `trained` encoder waits while the new heads catch up, since their first gradients are noise.

    `twins` are the first of the clips' episodes as the agent will see them. They get the same latents.
    """
    device, core = model.action_mean.device, model.config.core
    sample = clips.frames[:: -(-len(clips.frames) // SAMPLE_FRAMES)]
    heads = Heads(model, model.pictures(sample)[0], recipe.servo).to(device)
    mean, std = model.action_mean[: model.action_dim], model.action_std[: model.action_dim]
    heres, theres = map(list, zip(*combinations(range(1 + len(AHEAD)), 2), strict=True))

    def alike(step: int, rng: np.random.Generator) -> Tensor:
        """Frames in pairs, which show one state and are to get one latent."""
        pairs = [clips.frames[:0]]
        if twins and step >= TWINS_FROM * recipe.steps:
            chosen = rng.integers(len(twins.frames), size=TWINS)
            pairs.append(torch.stack([clips.frames[chosen], twins.frames[chosen]], 1).flatten(0, 1))
        if recipe.recolour and step >= NOISE_RAMP * recipe.steps:
            pairs.append(clips.frames[rng.integers(len(clips.frames), size=TWINS).repeat(2)])
            for pictures in model.pictures(pairs[-1]):
                recolour(pictures.numpy()[1::2], rng)
        return torch.cat(pairs)

    def losses(step: int, rng: np.random.Generator) -> tuple[dict[str, Tensor], Tensor]:
        first = clips.sample(recipe.batch_size, 1, rng)[0][:, 0]
        rows = torch.stack([first, *(clips.later(first, blocks, rng) for blocks in AHEAD)], 1)
        frames = clips.frames[rows.flatten()]
        clean = model.pictures(frames)[0].clone().to(device)
        for pictures in model.pictures(frames) if recipe.augment else ():
            disturb(pictures.numpy(), rng, min(1, step / (NOISE_RAMP * recipe.steps)))
        paired = alike(step, rng)
        with torch.set_grad_enabled(not trained or step >= CATCH_UP * recipe.steps):
            encoded = model.encode(torch.cat([frames, paired]).to(device))
        latents = encoded[: len(frames)].unflatten(0, rows.shape)
        cores, coming = latents[..., :core], (clips.coming(rows, COMING_BLOCKS).to(device) - mean) / std

        # Half of the pairs go without the keypoints, or the core would not need to hold the present.
        shown = torch.from_numpy(rng.random((len(rows), len(heres), 1)) < 0.5).to(device)
        here, there, keypoints = cores[:, heres], cores[:, theres], latents[..., core:] / DETAIL
        pairs = torch.cat([here, keypoints[:, heres] * shown, there, there - here], -1)
        surprise = Mixture.of(heads.actions(pairs)).surprise(coming[:, heres].mean(-2).flatten(2))
        apart = (rows[:, heres] < rows[:, theres]).to(device)
        predicted = cores[:, 0] + heads.next(torch.cat([cores[:, 0], coming[:, 0, 0].flatten(1)], 1))
        flat = cores.flatten(0, 1)
        terms = {
            "action": (surprise * apart).sum() / apart.sum(),
            "prediction": nn.functional.mse_loss(predicted, cores[:, 1]),
            "covariance": (flat.T @ flat / len(flat)).triu(1).square().sum() * 2 / core,
            "picture": heads.picture_error(flat, clean),
        }
        if recipe.servo:
            # A mixture explains away what is hard to see, such as a gripper's turn. One guess cannot.
            guess = heads.servo(torch.cat([keypoints[:, heres], keypoints[:, theres], there - here], -1))
            misses = (guess - coming[:, heres, 0].mean(-2)).abs().mean(-1)
            terms["servo"] = (misses * apart).sum() / apart.sum()
        if recipe.auxiliary_weight:
            sums = clips.summed(rows[:, :-1]).to(device) / std
            terms |= heads.auxiliary_errors(cores, keypoints, sums)
        total = torch.stack([recipe.loss_weights[name] * term for name, term in terms.items()]).sum()
        if len(paired):
            gap = encoded[len(frames) :: 2] - encoded[len(frames) + 1 :: 2]
            gap = torch.cat([gap[:, :core], gap[:, core:] / DETAIL], 1)
            terms["twins"] = gap.square().mean(1).sum() / TWINS
            total = total + TWINS_WEIGHT * terms["twins"]
        if model.tiled:
            firsts = frames.unflatten(0, rows.shape)[:, 0].to(device)
            total = total + model.encoder.lone_image_error(firsts, latents[:, 0])
        return {"total": total, **terms}, cores

    weights = (*model.encoder.parameters(), *heads.actions.parameters(), *heads.servo.parameters())
    matrices = [one for one in weights if recipe.muon and one.ndim > 1]
    return Stage("encoder", recipe.steps, nn.ModuleList([model.encoder, heads]), losses, matrices)
