"""The distances that go by a name, and how any choice of distance becomes a module."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from tempo_agents.metric.bootstrapped import Bootstrapped
from tempo_agents.metric.quasimetric import Quasimetric
from tempo_agents.metric.settings import MetricSettings
from tempo_agents.metric.temporal import TemporalMetric
from tempo_datasets.errors import InputError, require_choice

PAPERS, CUSTOM = "temporal", "custom"
METRICS: dict[str, Any] = {PAPERS: TemporalMetric, "quasimetric": Quasimetric, "bootstrapped": Bootstrapped}
Choice = str | nn.Module | Callable[..., nn.Module]  # a name, a module, or a factory that may take latent_dim


def name_of(metric: object) -> str:
    """A subclass may compute anything, so it counts as custom."""
    return next((name for name, kind in METRICS.items() if type(metric) is kind), CUSTOM)


def learns_offline_only(choice: object) -> bool:
    """Whether it is a distance of ours with its own `fit`, in place of a loss on pairs."""
    return hasattr(METRICS.get(choice if isinstance(choice, str) else name_of(choice)), "fit")


def require_metric(choice: object) -> None:
    """Refuse what can be told to be no distance before any frame is encoded."""
    if isinstance(choice, str):
        require_choice("metric", choice, METRICS)
    elif not callable(choice) or (isinstance(choice, nn.Module) and not hasattr(choice, "distance")):
        raise _no_metric(choice)


def build_metric(
    choice: Choice,
    settings: MetricSettings,
    latent_dim: int,
    kappa: int,
    max_gap: int,
    components: int | None = None,
) -> Any:
    """The module for `choice`, with the attributes that every distance has."""
    require_metric(choice)
    if isinstance(choice, str):
        sizes = (settings.metric_width, settings.metric_dim) * issubclass(METRICS[choice], TemporalMetric)
        return METRICS[choice](latent_dim, kappa, max_gap, components, *sizes)
    if not isinstance(choice, nn.Module):
        signature = inspect.signature(choice)
        given = {"latent_dim": latent_dim} if "latent_dim" in signature.parameters else {}
        try:
            signature.bind(**given)
        except TypeError as error:
            raise InputError(f"A metric's factory takes latent_dim or nothing: {error}.") from error
        choice = choice(**given)
    return calibrated(choice, latent_dim, kappa, max_gap)


def calibrated(metric: Any, latent_dim: int, kappa: int, max_gap: int) -> Any:
    """Someone's own module, given the attributes that the cost and the learner read."""
    if not (isinstance(metric, nn.Module) and hasattr(metric, "distance")):
        raise _no_metric(metric)
    vars(metric).update(latent_dim=latent_dim, kappa=kappa, max_gap=max_gap)
    if not hasattr(metric, "displacement"):
        metric.register_buffer("displacement", torch.ones(()))
    return metric


def _no_metric(given: object) -> InputError:
    return InputError(
        f"A metric is a torch module with distance(here, goal), or one of: {', '.join(METRICS)}. "
        f"Got a {type(given).__name__}."
    )
