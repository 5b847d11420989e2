"""What `best/<task>` stands for: shipped weights and settings, chosen on train windows."""

from typing import Any, NamedTuple


class Best(NamedTuple):
    """The name of some shipped weights, and the settings to load them with."""

    weights: str
    settings: dict[str, Any]
    clearly_better: bool = True  # than the task's lewm/ agent, which then says so when it loads
    distilled: bool = True  # its world model is that of those weights after `tempo distil`


PRIOR, FAST = {"prior": True}, {"preset": "fast"}
ROUTE = {"route": True, **FAST}
# No graph covers every layout, so one plan must reach through the door.
LONG_PLANS = {"horizon": 10, "execute": 10, "samples": 1000, "clamp": True, **FAST}
# On Cube, refining finds plans that bring the arm to its place in the goal, and leave the cube behind.
UNREFINED = {**PRIOR, "refinements": 0}
BEST = {
    "best/tworoom": Best("lewm/tworoom", ROUTE),
    "best/pusht": Best("lewm/pusht", PRIOR),
    "best/pushobj": Best("lewm/pushobj", PRIOR, clearly_better=False),
    "best/wall": Best("lewm/wall", ROUTE, clearly_better=False),
    "best/wallrandom": Best("lewm-idm/wallrandom", LONG_PLANS, distilled=False),
    "best/reacher": Best("lewm/reacher", FAST, clearly_better=False),
    "best/pointmazemedium": Best("lewm/pointmazemedium", ROUTE),
    "best/pointmazelarge": Best("lewm/pointmazelarge", ROUTE),
    "best/antumaze": Best("lewm/antumaze", PRIOR),
    "best/cube": Best("lewm-idm/cube", UNREFINED, distilled=False),
    "best/scene": Best("lewm-idm/scene", UNREFINED, distilled=False),
}
