"""Our own table of model names. No name is ever sent anywhere."""

from pathlib import Path

from tempo_datasets.errors import InputError, require_choice
from tempo_datasets.files import PathLike
from tempo_envs.registry import BUILT_IN

WEIGHTS = Path(__file__).parent / "weights"
TASKS = tuple(name.lower() for name in BUILT_IN)
MAKEABLE = tuple(f"{objective}/{task}" for task in TASKS for objective in ("lewm", "pldm"))
NAMES = tuple(name for name in MAKEABLE if (WEIGHTS / name).is_dir())


def locate(name_or_folder: PathLike, size: str) -> Path:
    """A name always means the shipped weights. Write `./lewm/tworoom` for a folder of that name."""
    require_choice("size", size, ["compact", "full"])
    if size == "full":
        raise InputError('This version cannot load full-size weights. Use size="compact".')
    if name_or_folder in NAMES:
        return WEIGHTS / name_or_folder
    if name_or_folder in MAKEABLE:
        raise InputError(
            f"{name_or_folder} does not ship with this version. "
            f"Run `tempo make {name_or_folder}`, and give the folder that it writes."
        )
    if not Path(name_or_folder).is_dir():
        raise InputError(
            f"Unknown model {str(name_or_folder)!r}. Choose from: {', '.join(NAMES)}, or give a folder."
        )
    return Path(name_or_folder)
