"""Trains a small model of the full-size kind, alone or under torchrun, and keeps each step's gradient."""

import os
import sys
from pathlib import Path
from unittest.mock import patch

import torch

from tempo_agents.world_models.recipe import FullRecipe
from tempo_agents.world_models.training.full import train_full_size

SMALL = {"image_size": 28, "encoder_width": 64, "encoder_depth": 1, "latent_dim": 16, "predictor_width": 16}
SMALL |= {"projector_width": 32, "depth": 2, "heads": 2, "head_width": 8, "mlp_width": 32}


def train(dataset, out, objective, steps=3):
    recipe, gradients = FullRecipe(objective, steps=steps, batch_size=8), []
    clip = torch.nn.utils.clip_grad_norm_

    def record(parameters, most, **how):
        parameters = list(parameters)
        gradients.append(torch.cat([one.grad.flatten() for one in parameters]))
        return clip(parameters, most, **how)

    with patch("torch.nn.utils.clip_grad_norm_", record):
        return train_full_size(dataset, out, recipe, architecture=SMALL, device="cpu"), torch.stack(gradients)


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    for objective in ("lewm", "pldm"):
        out = Path(sys.argv[2], objective)
        torch.save(train(sys.argv[1], out, objective)[1], f"{out}-{os.environ['RANK']}.pt")
