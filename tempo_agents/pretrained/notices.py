"""What an agent says of itself when it loads."""

from collections.abc import Iterator

from tempo_agents.making.recipes import RECIPES
from tempo_agents.parts import Parts
from tempo_agents.pretrained.names import BEST
from tempo_agents.world_models.verdict import problems


def notices(name: str, size: str, parts: Parts) -> Iterator[str]:
    provenance = parts.provenance
    if size == "compact":
        best = name.replace("lewm/", "best/")
        better = best != name and best in BEST and RECIPES[best].clearly_better
        hint = f" {best} succeeds more often." if better else ""
        yield f'{name} is a compact model, not the paper\'s: that is size="full".{hint}'
    if (
        provenance.get("task") == "Reacher"
        and provenance.get("train")
        and size == "compact"
        and not parts.sensors.scenery
    ):
        yield (
            f"{name} is from before Reacher had its checkered floor on every version of MuJoCo. If it was "
            "trained with MuJoCo 3.12 or later, run it on the plain floor: reacher-stockfloor, which is "
            "tempo/Reacher-stockfloor-v0."
        )
    # An agent that shares another's files shares its record too, but not its score.
    if not (name in BEST and RECIPES[name].ships_as) and (conditions := provenance.get("at_the_floor")):
        yield f"{name} does not beat its floor on {'; '.join(conditions)}."
    yield from (f"{name}: {problem}" for problem in problems(provenance.get("verdict", {})))
