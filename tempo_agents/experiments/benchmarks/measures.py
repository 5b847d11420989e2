"""Time, memory and arithmetic of a piece of work."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode
from tqdm import trange

Work = Callable[[], object]
Row = dict[str, Any]
MATMUL_SIDE = 2048


def seconds(works: Mapping[str, Work], repeats: int, device: torch.device) -> dict[str, float]:
    """Median times. The works take turns, so that a change in the machine's pace meets them all."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in trange(repeats, desc=", ".join(works), disable=None, leave=False):
        for name, work in works.items():
            began = time.perf_counter()
            work()
            torch.zeros((), device=device).item()  # waits for a GPU
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(own) for name, own in times.items()}


def peak_megabytes(work: Work, device: torch.device) -> float:
    """The most that the tensors made by `work` hold at once."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    profiler: Any = profile(activities=[ProfilerActivity.CPU], profile_memory=True)
    with profiler:
        work()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda one: one.start_ns()))) / 1e6


def flops(work: Work) -> int:
    # The counter does not know oneDNN's operators.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        work()
    return counter.get_total_flops()


def matmul_rate(device: torch.device) -> float:
    """FLOP/s of a large float32 product."""
    square = torch.ones(MATMUL_SIDE, MATMUL_SIDE, device=device)
    return 2 * MATMUL_SIDE**3 / seconds({"matmul": lambda: square @ square}, 7, device)["matmul"]


def markdown(rows: Sequence[Row]) -> str:
    def cell(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:.3g}" if value < 100 else f"{value:.0f}"

    lines = [list(rows[0]), ["---"] * len(rows[0]), *(map(cell, row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
