"""The LeWM weights that their authors published (Maes et al.), and getting them from the Hub."""

from pathlib import Path
from typing import NamedTuple

from tempo_datasets.errors import InputError
from tempo_datasets.files import file_digest
from tempo_datasets.home import cache_folder
from tempo_datasets.hub import answering

WEIGHTS_FILE = "weights.pt"


class Published(NamedTuple):
    repo: str
    revision: str
    sha256: str
    # Of the published data sets' actions, as recorded in daybraeklaxry/Aim-Short-to-Reach-Far.
    action_mean: tuple[float, ...]
    action_std: tuple[float, ...]


PUBLISHED = {
    "lewm/pusht": Published(
        "quentinll/lewm-pusht",
        "22b330c28c27ead4bfd1888615af1340e3fe9052",
        "48938400ae3464c9680731287f583a9cb516f55a8ec64ea13a91be47fb15b607",
        (-0.00781256438, 0.00686068723),
        (0.208467443, 0.206748626),
    ),
    "lewm/tworoom": Published(
        "quentinll/lewm-tworooms",
        "77adaae0bc31deab21c93740d1f8bb947cd0bdec",
        "566f223624ea4bfb39dbfe6ae731198dd6ea73b7b8919fed6b1ecafca810f7dd",
        (0.00309341596, -0.0529825398),
        (0.867547357, 0.868638307),
    ),
    "lewm/reacher": Published(
        "quentinll/lewm-reacher",
        "62adae4b71dc474ddf8f794c476ebfe737a743ca",
        "eb70b1fd5409f8f81875d62f5ee5a20dd220a3128a477de66b5760f475f0f469",
        (3.57276617e-05, -0.000505622244),
        (0.577414081, 0.577182679),
    ),
    "lewm/cube": Published(
        "quentinll/lewm-cube",
        "b0747c5002e86d2ce8f3cd8178004b97524c587d",
        "2839a907362f403f9136383016e91774373a295d958ae75121791f22a9fddf89",
        (0.0108846968, -0.00314143299, 0.00264658256, 0.000423928665, 0.159252567),
        (0.289419833, 0.393716975, 0.643136522, 0.39280162, 0.250307364),
    ),
}


def download(name: str) -> Path:
    """The weights' file, from the cache if it is there. Its hash is checked every time."""
    import huggingface_hub as hub

    entry, cache = PUBLISHED[name], cache_folder("hub")
    url = hub.hf_hub_url(entry.repo, WEIGHTS_FILE, revision=entry.revision)
    path = hub.try_to_load_from_cache(entry.repo, WEIGHTS_FILE, cache, entry.revision)
    if not isinstance(path, str):
        with answering(
            url, f"the full-size {name}", "fetch that file elsewhere and give its path as the model"
        ):
            path = hub.hf_hub_download(entry.repo, WEIGHTS_FILE, revision=entry.revision, cache_dir=cache)
    if file_digest(Path(path)) != entry.sha256:
        raise InputError(
            f"{path} does not have the published SHA-256. Delete {Path(path).parents[2]} and try again."
        )
    return Path(path)
