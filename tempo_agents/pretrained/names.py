"""Our own table of model names. No name is ever sent anywhere."""

from pathlib import Path

from tempo_agents.making.recipes import RECIPES
from tempo_agents.pretrained import sharing
from tempo_agents.pretrained.published import PUBLISHED
from tempo_datasets.errors import InputError
from tempo_datasets.files import PathLike
from tempo_envs.registry import BUILT_IN

WEIGHTS = Path(__file__).parent / "weights"
DISTILLED = WEIGHTS / "distilled"  # world models alone, since the rest of each agent ships already
TASKS = tuple(name.lower() for name in BUILT_IN)
MAKEABLE = tuple(RECIPES)
BEST = tuple(
    name
    for name in RECIPES
    if name.startswith("best/") and (WEIGHTS / (RECIPES[name].ships_as or name)).is_dir()
)
NAMES = tuple(name for name in RECIPES if name not in BEST and (WEIGHTS / name).is_dir())


def locate(name_or_folder: PathLike, size: str) -> Path:
    """A name never means a folder. Write `./lewm/tworoom` for a folder of that name."""
    if size == "full" and name_or_folder in MAKEABLE:
        raise InputError(
            f"No full-size {name_or_folder} is published. Choose from: {', '.join(PUBLISHED)}, "
            "or train one with `tempo train --size full`."
        )
    if str(name_or_folder).startswith(sharing.PREFIX):
        return sharing.download(str(name_or_folder))
    if name_or_folder in (*NAMES, *BEST):
        return WEIGHTS / (RECIPES[str(name_or_folder)].ships_as or name_or_folder)
    if name_or_folder in MAKEABLE:
        raise InputError(
            f"{name_or_folder} does not ship with this version. "
            f"Run `tempo make {name_or_folder}`, and give the folder that it writes."
        )
    if not Path(name_or_folder).exists():
        raise InputError(
            f"Unknown model {str(name_or_folder)!r}. "
            f"Choose from: {', '.join([*NAMES, *BEST])}, or give a folder."
        )
    return Path(name_or_folder)
