"""The processes that torchrun starts, or this one alone."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed

from tempo_datasets.files import resumable
from tempo_datasets.source import LATENTS


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    def gathered(self, share: Tensor) -> Tensor:
        """Every process's rows, in order. Gradients reach this process's own."""
        if self.count == 1:
            return share
        shares = [torch.empty_like(share) for _ in range(self.count)]
        distributed.all_gather(shares, share.detach().contiguous())
        if share.requires_grad:
            share.register_hook(lambda gradient: gradient * self.count)  # DDP averages what has to be summed
        shares[self.rank] = share
        return torch.cat(shares)

    @contextmanager
    def work_folder(self, out: Path, settings: Mapping[str, Any]) -> Iterator[Path]:
        """The first process's folder for unfinished work, which all must be able to read."""
        with resumable(out, settings, LATENTS) if self.rank == 0 else nullcontext(out) as own:
            first = [str(own)]
            if self.count > 1:
                distributed.broadcast_object_list(first)
            yield Path(first[0])


@contextmanager
def joined(device: torch.device) -> Iterator[Processes]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    if opened := not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Processes(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        if opened:
            distributed.destroy_process_group()
