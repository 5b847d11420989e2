"""A small decoder from frozen latents to frames. It is for people to look at, and planning never calls it."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

SIDES = (32, 64)
CHANNELS, HIDDEN, FIRST_SIDE = 12, 96, 8
BATCH, RATE = 32, 4e-3
LEAST_MOTION = 2.0  # the spread over frames, of 255, at which a pixel counts as moving


class Decoder(nn.Module):
    """Adds what a latent says to the mean frame of the data."""

    mean_frame: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, latent_dim: int, side: int) -> None:
        super().__init__()
        self.register_buffer("mean_frame", torch.zeros(side, side, 3))
        self.register_buffer("centre", torch.zeros(latent_dim))
        self.register_buffer("spread", torch.ones(()))
        self.layers = nn.Sequential(
            *(nn.Linear(latent_dim, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU()),
            nn.Linear(HIDDEN, CHANNELS * FIRST_SIDE**2),
            nn.Unflatten(1, (CHANNELS, FIRST_SIDE, FIRST_SIDE)),
            *(nn.SiLU(), nn.Conv2d(CHANNELS, 4 * CHANNELS, 3, padding=1), nn.PixelShuffle(2), nn.SiLU()),
            nn.Conv2d(CHANNELS, 3 * (last := side // (2 * FIRST_SIDE)) ** 2, 3, padding=1),
            nn.PixelShuffle(last),
        )

    def forward(self, latents: Tensor) -> Tensor:
        return self.mean_frame + 64 * self.layers((latents - self.centre) / self.spread).permute(0, 2, 3, 1)

    @torch.no_grad()
    def frames(self, latents: Tensor) -> np.ndarray:
        """`(N, D)` latents to `(N, side, side, 3)` uint8 frames."""
        return self(latents.to(self.centre.device)).round().clamp(0, 255).byte().cpu().numpy()

    def relative_error(self, latents: Tensor, frames: Tensor) -> float | None:
        """Its squared error on the pixels that move, as a share of the mean frame's. None if none moves."""
        real = frames.float()
        moving = real.std(0, correction=0).amax(-1) > LEAST_MOTION
        guesses = torch.from_numpy(self.frames(latents)), self.mean_frame.cpu()
        ours, still = ((guess - real)[:, moving].square().mean() for guess in guesses)
        return (ours / still).item() if moving.any() else None

    def tensors(self) -> dict[str, Tensor]:
        return {name: one.half() for name, one in self.state_dict().items()}

    @classmethod
    def from_tensors(cls, saved: Mapping[str, Tensor]) -> Self:
        decoder = cls(len(saved["centre"]), len(saved["mean_frame"]))
        decoder.load_state_dict(saved)
        return decoder


def side_for(image_size: int | None) -> int:
    """The side of the frames that are decoded, for a model that reads frames of that size."""
    return SIDES[(image_size or SIDES[0]) > SIDES[0]]


def fit_decoder(latents: Tensor, frames: Tensor, steps: int, seed: int, device: torch.device) -> Decoder:
    """To `(N, D)` latents and their square uint8 frames, of a side in `SIDES`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        decoder = Decoder(latents.shape[1], frames.shape[1])
        decoder.mean_frame.copy_(frames.sum(0) / len(frames))
        decoder.centre.copy_(latents.mean(0))
        decoder.spread.copy_((latents - decoder.centre).square().mean().sqrt().clamp(min=1e-4))
        optimiser, rng = torch.optim.Adam(decoder.to(device).parameters()), np.random.default_rng(seed)
        for step in trange(steps, desc="decoder", unit="step", disable=None, leave=False):
            rows = rng.integers(len(frames), size=BATCH)
            optimiser.param_groups[0]["lr"] = RATE * min(1, (step + 1) / 50, 2 * (1 - step / steps))
            optimiser.zero_grad()
            (decoder(latents[rows].to(device)) - frames[rows].to(device)).square().mean().backward()
            optimiser.step()
        return Decoder.from_tensors(decoder.tensors())  # as it will be after saving
