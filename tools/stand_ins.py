"""Plain boxes, cylinders and flat colours in place of RoboCasa's assets, to try the tasks without them.

It writes into the assets folder of a spare copy of RoboCasa, and refuses one that has the real assets.

Usage: python tools/stand_ins.py
"""

import re
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import robocasa
import yaml
from PIL import Image
from robocasa.models.objects.kitchen_objects import OBJ_CATEGORIES

from tempo_envs.tasks.kitchen.robocasa_kitchen import STYLE

ASSETS = Path(robocasa.models.assets_root)
MARK = ASSETS / "STAND_INS"
SIZES = {  # width, depth and height
    "coffee_machine": (0.2, 0.35, 0.35),
    "dishwasher": (0.6, 0.6, 0.85),
    "fridge_side_by_side": (0.9, 0.75, 1.8),
    "hood": (0.8, 0.5, 0.7),
    "microwave": (0.7, 0.45, 0.4),
    "oven": (0.75, 0.6, 0.68),
    "stand_mixer": (0.18, 0.28, 0.33),
    "stool": (0.4, 0.4, 0.75),
    "stovetop": (0.8, 0.52, 0.06),
    "utensil_rack": (0.5, 0.05, 0.3),
}
USUAL_SIZE = (0.18, 0.15, 0.22)
ORIGIN = (0, 0, 0)
SPECK = 'type="box" size="0.005 0.005 0.005" group="0" contype="0" conaffinity="0"'
HINGE = f'<body><joint name="{{}}" range="0 1.5" frictionloss="1"/><geom {SPECK}/></body>'
NAMED_PARTS = {  # that RoboCasa looks up
    "coffee_machine": f'<geom name="start_button" {SPECK}/>',
    "electric_kettle": "".join(HINGE.format(f"{name}_joint") for name in ("lid", "button_lid", "switch")),
    "toaster_oven": HINGE.format("door_joint"),
    "microwave": HINGE.format("microjoint"),
    "sink": '<site name="water" size="0.001"/>'
    + "".join(HINGE.format(f"{name}_joint") for name in ("handle", "handle_temp", "spout")),
}


def chance(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def spelt(values: Sequence[float] | np.ndarray) -> str:
    return " ".join(f"{value:.4f}" for value in values)


def solid(name: str, size: Sequence[float], at: Sequence[float] = ORIGIN, shape: str = "box") -> str:
    where = f'type="{shape}" size="{spelt(np.divide(size, 2))}" pos="{spelt(at)}"'
    seen = f'group="1" contype="0" conaffinity="0" rgba="{spelt(chance(name).uniform(0.1, 0.9, 3))} 1"'
    return f'<geom {where} group="0"/><geom {where} {seen}/>'


def region(name: str, size: Sequence[float], at: Sequence[float] = ORIGIN) -> str:
    where = f'type="box" size="{spelt(np.divide(size, 2))}" pos="{spelt(at)}"'
    return f'<geom name="reg_{name}" {where} group="1" contype="0" conaffinity="0" rgba="0 0 0 0"/>'


def sink() -> str:
    """A basin 0.18 m deep, with a tap over its back half."""
    parts: list[tuple[Sequence[float], Sequence[float]]]  # sizes and places
    parts = [((0.7, 0.53, 0.02), (0, 0, -0.19)), ((0.03, 0.03, 0.26), (0, 0.22, 0.13))]
    parts += [((0.03, 0.16, 0.02), (0, 0.15, 0.25))]
    parts += [((0.04, 0.53, 0.2), (side, 0, -0.1)) for side in (-0.33, 0.33)]
    parts += [((0.7, 0.04, 0.2), (0, -0.245, -0.1)), ((0.7, 0.1, 0.2), (0, 0.215, -0.1))]
    regions = region("main", (0.7, 0.53, 0.2), (0, 0, -0.1))
    regions += region("basin", (0.62, 0.39, 0.18), (0, -0.03, -0.09))
    return "".join(solid("sink", *part) for part in parts) + regions


def write_model(path: str, body: str, assets: str = "") -> None:
    file = ASSETS / (path if path.endswith(".xml") else f"{path}/model.xml")
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        world = f'<worldbody><body><body name="object">{body}</body></body></worldbody>'
        file.write_text(f"<mujoco><asset>{assets}</asset>{world}</mujoco>")


def write_fixtures() -> None:
    style = yaml.safe_load(next(ASSETS.glob(f"scenes/kitchen_styles/*/style{STYLE:03}.yaml")).read_bytes())
    for registry in ASSETS.glob("fixtures/fixture_registry/*.yaml"):
        kind, size = registry.stem, SIZES.get(registry.stem, USUAL_SIZE)
        chosen = yaml.safe_load(registry.read_bytes()).get(str(style.get(kind))) or {}
        if "xml" in chosen:
            outline = "bbox" if chosen["xml"].startswith("objects/") else "main"  # some serve as objects too
            body = sink() if kind == "sink" else solid(kind, size) + region(outline, size)
            write_model(chosen["xml"], body + NAMED_PARTS.get(kind, ""))
    _, panel, handle = style["cabinet"]["default"]
    for path, size in [
        (f"fixtures/cabinets/cabinet_panels/{panel}", (0.4, 0.03, 0.6)),
        (f"fixtures/handles/{handle}", (0.015, 0.035, 0.2)),
    ]:
        paint = '<texture name="tex" type="2d" file="set.png"/><material name="mat" texture="tex"/>'
        write_model(path, solid(path, size) + region("main", size), paint)


def write_objects() -> None:
    """One of each category, 4 to 6.5 cm across, where RoboCasa looks for it."""
    source = (ASSETS.parent / "objects/kitchen_objects.py").read_text()
    for name, kinds in OBJ_CATEGORIES.items():
        entry = re.search(rf"\n    {name}=dict\(.*?\n    \),", source, re.DOTALL)
        folders = re.findall(r'"((?:objaverse|lightwheel)/[\w/]+)"', entry[0] if entry else "")
        size = tuple(chance(name).uniform(0.04, 0.065, 3))
        for folder in {*folders, *(f"{kind}/{name}" for kind in kinds if kind != "aigen")}:
            shape = "cylinder" if chance(name).random() < 0.5 else "box"
            body = solid(name, size[::2] if shape == "cylinder" else size, shape=shape) + region("bbox", size)
            write_model(f"objects/{folder}/stand_in", body)
            if any(kind.is_auxiliary_obj for kind in kinds.values()):
                write_model(f"objects/{folder}/stand_in/part", body)


def write_textures() -> None:
    sources = [file for kind in ("py", "xml", "yaml") for file in ASSETS.parent.rglob(f"*.{kind}")]
    for name in {one for file in sources for one in re.findall(r"textures/[\w/-]+\.png", file.read_text())}:
        (ASSETS / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), tuple(chance(name).integers(90, 230, 3))).save(ASSETS / name)


if __name__ == "__main__":
    if (ASSETS / "textures").exists() and not MARK.exists():
        sys.exit(f"{ASSETS} has the real assets. Use a spare copy of RoboCasa.")
    MARK.touch()
    write_fixtures()
    write_objects()
    write_textures()
