"""A frozen image encoder from the Hub, such as DINOv2, with its patch tokens pooled to a grid."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tempo_datasets.errors import InputError
from tempo_datasets.files import digest, file_digest
from tempo_datasets.hub import answering

FILES = ("config.json", "*.safetensors", "*.safetensors.index.json")  # no code, and no pickle


class Located(NamedTuple):
    folder: Path
    name: str
    revision: str | None
    sha256: str


def locate(name: str, revision: str | None = None) -> Located:
    """A folder, or a repository on the Hub, which is downloaded unless it is cached."""
    local = Path(name).is_dir()
    folder = Path(name).resolve() if local else _snapshot(name, revision)
    if not (weights := sorted(folder.glob("*.safetensors"))):
        raise InputError(
            f"{name} has no safetensors weights. Choose an encoder such as facebook/dinov2-small."
        )
    sha256 = digest([file_digest(one) for one in weights])
    return Located(folder, str(folder) if local else name, None if local else folder.name, sha256)


def _snapshot(name: str, revision: str | None) -> Path:
    import huggingface_hub as hub

    if name.count("/") != 1 or name.startswith((".", "/")):
        raise InputError(
            f"There is no encoder at {name}. Give a folder, or a name such as facebook/dinov2-small."
        )
    cached = hub.try_to_load_from_cache(name, FILES[0], revision=revision)
    if isinstance(cached, str) and any(Path(cached).parent.glob("*.safetensors")):
        return Path(cached).parent
    with answering(hub.hf_hub_url(name, FILES[0], revision=revision), name, "give a folder that holds it"):
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=list(FILES)))


class PooledBackbone:
    """Not a module, so that its weights are neither trained nor saved with the model that holds it."""

    def __init__(self, folder: Path, grid: int) -> None:
        try:
            import transformers
        except ImportError as error:
            raise InputError("A pretrained encoder needs transformers: pip install transformers.") from error
        transformers.logging.disable_progress_bar()
        try:
            model = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False
            )
            self.patch_size, self.width = model.config.patch_size, model.config.hidden_size
        except (AttributeError, OSError, ValueError) as error:
            raise InputError(
                f"{folder} is not a vision transformer that transformers knows, as DINOv2 is: "
                f"{str(error).splitlines()[0]}"
            ) from error
        self._model: Any = model.float().eval().requires_grad_(False)
        self._grid = grid

    @torch.no_grad()
    def __call__(self, pixels: Tensor, **keywords: Any) -> SimpleNamespace:
        """As PreJEPA expects of an encoder: a class token, then the patches."""
        tokens = self._model.to(pixels.device)(pixels, **keywords).last_hidden_state
        side = pixels.shape[-1] // self.patch_size
        patches = tokens[:, -(side**2) :].mT.unflatten(-1, (side, side))
        pooled = nn.functional.adaptive_avg_pool2d(patches, self._grid).flatten(2).mT
        return SimpleNamespace(last_hidden_state=torch.cat([tokens[:, :1], pooled], dim=1))
