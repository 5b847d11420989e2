"""Make a folder for LeRobot's --policy.path from the file that `tempo export` wrote."""

import argparse
import shutil
from pathlib import Path

from lerobot.configs.types import FeatureType, PolicyFeature

from lerobot_policy_tempo.configuration_tempo import AGENT, TempoConfig, key_of
from lerobot_policy_tempo.driver import Exported
from lerobot_policy_tempo.processor_tempo import make_tempo_pre_post_processors

parser = argparse.ArgumentParser("python -m lerobot_policy_tempo", description=__doc__)
parser.add_argument("file", type=Path)
parser.add_argument("folder", type=Path)
given = parser.parse_args()
if given.folder.exists():
    parser.error(f"{given.folder} exists. Choose another name.")
try:
    agent = Exported(given.file)
except ValueError as error:
    parser.error(str(error))

widths = {one.name: one.shape[0] for one in agent.session.get_inputs()}
features = {
    key_of(name, camera=True): PolicyFeature(FeatureType.VISUAL, (3, *(size or (96, 96))))
    for name, size in agent.about["cameras"].items()
} | {
    key_of(name, camera=False): PolicyFeature(FeatureType.STATE, (widths[name],))
    for name in agent.about["vectors"]
}
action = PolicyFeature(FeatureType.ACTION, (len(agent.about["actions"]["mean"]),))
config = TempoConfig(input_features=features, output_features={"action": action}, device="cpu")
given.folder.mkdir(parents=True)
shutil.copyfile(given.file, given.folder / AGENT)
for part in (config, *make_tempo_pre_post_processors(config)):
    part.save_pretrained(given.folder)
print(f"Wrote {given.folder}. It reads {', '.join(features)}.")
