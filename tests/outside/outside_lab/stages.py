"""Each of the agent's four stages, replaced."""

import torch


class Stretched(torch.nn.Module):
    """A distance: the latent's own, with a learned scale for each axis, and a loss of its own."""

    def __init__(self, latent_dim):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.full((latent_dim,), 0.01))

    def distance(self, here, goal):
        return (self.scale * (goal - here)).norm(dim=-1)

    def loss(self, distances, gaps):
        return (distances - gaps.clamp(max=self.max_gap) / self.kappa).abs().mean()


class Joined(torch.nn.Module):
    """An asymmetric distance that is no map, does not broadcast, and takes equation 4."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.LazyLinear(16), torch.nn.Dropout(0.1), torch.nn.Linear(16, 1)
        )

    def distance(self, here, goal):
        return self.layers(torch.cat([here, goal], dim=-1))[..., 0].abs()


class Constant(torch.nn.Module):
    """A distance that has no weights, and says nothing."""

    def distance(self, here, goal):
        return torch.ones_like(here[..., 0])


class Undimmed:
    """An encoder for a camera whose frames are half as bright."""

    def __init__(self, model):
        self.model = model

    def __call__(self, frames):
        return self.model.encode(2 * frames)


class Partway(torch.nn.Module):
    """Subgoals on the straight line to the goal."""

    def __init__(self, share=0.5):
        super().__init__()
        self.register_buffer("share", torch.tensor(share))

    def aim(self, latent, goal):
        return latent.lerp(goal, self.share)


def held_action(problem):
    """A search over plans that hold one action throughout."""
    low, high = problem.bounds
    draws = torch.stack([torch.rand(200, 1, problem.action_dim, generator=one) for one in problem.generators])
    plans = low + (high - low) * draws.to(low.device).repeat(
        1, 1, problem.horizon, len(low) // problem.action_dim
    )
    return plans[range(len(plans)), problem.score(plans).argmin(1)]
