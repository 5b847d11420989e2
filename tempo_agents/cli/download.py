from dataclasses import dataclass

import tyro

from tempo_agents.pretrained.published import PUBLISHED, download
from tempo_agents.world_models.patch.backbone import locate
from tempo_datasets import InputError
from tempo_datasets.errors import require_choice
from tempo_datasets.formats import published


@dataclass(frozen=True)
class Command:
    """Fill the caches, for nodes with no network. Give those the same TEMPO_HOME and HF_HOME."""

    names: tyro.conf.Positional[tuple[str, ...]] = ()
    """Published weights, 72 MB each: lewm/pusht, lewm/tworoom, lewm/reacher, lewm/cube, or all."""
    data: tuple[str, ...] = ()
    """Published data sets, by the same names. Unpacked, each takes 13 to 102 GB."""
    encoder: tuple[str, ...] = ()
    """Frozen encoders, such as facebook/dinov2-small."""

    def run(self, command: str) -> None:
        if not (self.names or self.data or self.encoder):
            raise InputError("Say what to download, as in `tempo download all`, or with --data or --encoder.")
        for name in (*self.names, *self.data):
            require_choice("name", name, [*PUBLISHED, "all"])
        for names, fetch in ((self.names, download), (self.data, published.download)):
            for name in PUBLISHED if "all" in names else names:
                print(f"{name}: {fetch(name)}")
        for name in self.encoder:
            print(f"{name}: {locate(name).folder}")
