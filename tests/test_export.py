"""An exported agent acts as the agent does, and needs no torch."""

import json
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from tempo_agents import AnyOf, InOrder, InputError, TempoAgent
from tempo_agents.cli import main
from tempo_agents.export.file import exported
from tempo_agents.export.senses import resized
from tempo_agents.guards import CameraWatch
from tempo_agents.making.recipes import whole_task_recipe
from tempo_agents.making.trial import ARMS
from tempo_agents.metric import Track
from tempo_agents.metric.bootstrapped import Bootstrapped
from tempo_agents.metric.own_goal import OwnGoal
from tempo_agents.networks import seeded
from tempo_agents.parts import Parts, Position, Radii, Sensing
from tempo_agents.planning import Settings, retrying
from tempo_agents.planning.staying import NEAR, Staying
from tempo_agents.prior.flow import FlowPrior
from tempo_agents.subgoals.proposed import Proposer
from tempo_agents.world_models.compact.model import CompactConfig, CompactWorldModel
from tempo_datasets.actions import ActionStats
from tempo_datasets.frames import resize
from tempo_datasets.sensors import Sensors

from helpers import ROOT, interrupt_call

pytestmark = pytest.mark.filterwarnings("ignore:.*another aspect")
SPAN, CORE, BLOCK = [[-4.0, -4.0], [4.0, 4.0]], 4, 2
CONTINUOUS = ActionStats([0.1, -0.1], [0.3, 0.5], [-1.0, -1.0], [1.0, 1.0])
DISCRETE = ActionStats([1.5], [1.1], [0.0], [3.0], discrete=True)
CAMERA = Sensing()
TARGETS = Sensing("top", position=Position("joints", SPAN), fps=10.0)
TILED = Sensing(
    tiles=Sensors({"top": [96, 96], "images.wrist": [150, 200]}, {"state": [[0.0], [9.0]], "joints": SPAN}),
    position=Position("joints", SPAN),
)
PRIOR, RETRYING, CHUNKED, RANKED, _, RANKED_TO_GOAL, BLIND = ARMS.values()
# The frames share a stream with the noise, so the count of rollouts decides how often it stays.
STAYING = {**RANKED_TO_GOAL, "rollouts": 32, "execute": 2, "stay": True}
SMALL_BLIND = {**BLIND, "iterations": 6, "horizon": 3}


def pictures(rng, *shape):
    """Blocks of colour, so that keypoints differ between them, under grain."""
    *count, height, width = shape
    coarse = rng.integers(200, size=(*count, 4, 4, 3)).repeat(-(-height // 4), -3).repeat(-(-width // 4), -2)
    return (coarse[..., :height, :width, :] + rng.integers(56, size=(*shape, 3))).astype(np.uint8)


def observation(rng, sensing):
    side = 256 if sensing.tiles else 80  # sizes at which OpenCV's own rounding is exact
    cameras = {"top": pictures(rng, side, side), "images.wrist": pictures(rng, 150, 250)}
    vectors = {"state": rng.uniform(0, 9, 1), "joints": rng.uniform(-4, 4, 2)}
    return {"pixels": cameras["top"], **cameras, **{k: v.astype(np.float32) for k, v in vectors.items()}}


def untrained(sensing=CAMERA, actions=CONTINUOUS, **settings):
    """With the parts and the settings of the one recipe."""
    axes, tiles = len(actions.mean), sensing.tiles
    cameras, proprio = (len(tiles.cameras), tiles.values) if tiles else (1, 0)
    latent, side = CORE + cameras * 3 * 4 + proprio, 32 * sensing.across
    sizes = {"cameras": cameras, "proprio": proprio, "core": CORE, "choices": actions.choices}
    with seeded(0), torch.no_grad():
        model = CompactWorldModel(
            CompactConfig(axes, side, 4, 4, latent, action_block=BLOCK, encoder="deep", **sizes)
        )
        for _ in range(200):  # for the batch norms, without which all frames have about one latent
            latents = model.encode(torch.from_numpy(pictures(np.random.default_rng(0), 8, side, side)))
        parts = Parts(
            model,
            Bootstrapped(latent, components=CORE),
            actions,
            [Track(latents, BLOCK)],
            {},
            prior=FlowPrior(latent, CORE, BLOCK * axes, sharp=not actions.discrete),  # both kinds ship
            proposer=Proposer(latent, CORE, retrace=not actions.discrete),
            sensors=sensing,
            hold="zero",
        )
    chosen = parts.allowing(Settings(**whole_task_recipe(None, None, 1, 1).settings)).changed(**settings)
    return TempoAgent(parts, chosen, torch.device("cpu"))


class Drawn(TorchFunctionMode):
    """Keeps the noise that an agent draws."""

    def __init__(self):
        super().__init__()
        self.noise = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func is torch.randn:
            self.noise += result.flatten().tolist()
        return result


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("sensing", "actions", "settings"),
    [
        slow(TILED, CONTINUOUS, RANKED, id="ranked"),
        slow(CAMERA, CONTINUOUS, CHUNKED, id="prior"),
        slow(TARGETS, CONTINUOUS, STAYING, id="own goal, staying"),
        slow(CAMERA, CONTINUOUS, CHUNKED | RETRYING, id="retrying"),
        # Any colder, an untrained prior would always round to the middle choice.
        slow(CAMERA, DISCRETE, RANKED_TO_GOAL | {"temperature": 1.0}, id="discrete prior"),
        slow(TARGETS, CONTINUOUS, {**SMALL_BLIND, "execute": 2}, id="icem"),
        slow(CAMERA, DISCRETE, {**SMALL_BLIND, "execute": 3}, id="discrete search"),
    ],
)
def test_with_the_same_noise_it_gives_the_agents_actions(sensing, actions, settings, monkeypatch):
    for name, value in (("SURPRISE", 0.0), ("OVER_USUAL", 1.0)):  # an untrained model is always as wrong
        monkeypatch.setattr(retrying, name, value)
    agent, rng = untrained(sensing, actions, **settings), np.random.default_rng(1)
    seen = (lambda obs: obs["pixels"]) if sensing is CAMERA else (lambda obs: obs)
    if not actions.discrete:
        agent.goal = AnyOf([seen(observation(rng, sensing)) for _ in range(3)])
    if agent.settings.stay:
        with seeded(0):
            agent.metric.own_goal = OwnGoal(examples := agent.decider.encode_goals(agent.parts.goal)[0])
        agent.decider.radii = Radii(torch.pdist(examples).mean().item() * 0.7 / NEAR)
        stayed = interrupt_call(monkeypatch, Staying, "__call__", 0)
    session = onnxruntime.InferenceSession(exported(agent.decider).SerializeToString())
    backed = interrupt_call(monkeypatch, retrying.Retrying, "way_back", 0)
    about = json.loads(session.get_modelmeta().custom_metadata_map["tempo"])
    for count in (0, 1, 4)[actions.discrete :]:
        goal, memory, ours, theirs = pictures(rng, count, 160, 160), np.zeros(0, np.float32), [], []
        given = AnyOf(goal) if count else None
        for _ in range(7 * BLOCK):
            obs = observation(rng, sensing)
            with Drawn() as drawn:
                theirs.append(agent.act(seen(obs), given))
            noise = np.float32(drawn.noise or rng.standard_normal(about["noise"]))
            if agent.settings.retry:  # in a retreat it draws only subgoals
                noise = np.resize(noise, about["noise"])
            sensors = {name: obs[name] for name in (*about["cameras"], *about["vectors"])}
            action, memory = session.run(None, {**sensors, "goal": goal, "memory": memory, "noise": noise})
            ours.append(action)
        assert np.ptp(theirs) > 0.1
        np.testing.assert_allclose(np.array(ours), np.array(theirs), atol=2e-3, strict=True)
    if agent.settings.stay:
        assert 4 < len(stayed) < 18
    assert bool(backed) == agent.settings.retry
    if actions.discrete:
        with pytest.raises(Exception, match="no goal of its own"):
            session.run(None, {**sensors, "goal": goal[:0], "memory": memory[:0], "noise": noise})


@pytest.mark.parametrize(
    "shape", [(64, 64), (96, 96), (128, 128), (256, 256), (480, 640), (48, 48), (60, 80), (67, 301)]
)
def test_frames_are_resized_as_the_agent_resizes_them(shape):
    frames = pictures(np.random.default_rng(0), 2, *shape)
    missed = np.abs(resized(torch.from_numpy(frames), 64).numpy() - resize(frames, 64))
    # OpenCV enlarges in fixed point, which drops some fractions.
    assert missed.max() <= 1 and missed.mean() < (0.15 if min(shape) < 64 else 0.002)


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("best/tworoom", {}, "follows routes"),
        ("lewm/tworoom", {"adapt": True}, "adapts its encoder"),
        ("lewm/tworoom", {"prior": True}, "prior is a mixture"),
        ("lewm/tworoom", {"search": lambda problem: None}, "its search is your own code"),
        ("lewm/tworoom", {"cost": lambda *_: None}, "its cost is your own code"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_the_reason(name, settings, reason):
    with pytest.raises(InputError, match=reason):
        exported(TempoAgent.from_pretrained(name, **settings).decider)


def test_goals_in_order_and_a_sensor_with_a_taken_name_are_refused():
    with pytest.raises(InputError, match="keeps the name noise"):
        exported(untrained(replace(TARGETS, camera="noise")).decider)
    agent = untrained()
    agent.goal = InOrder(pictures(np.random.default_rng(0), 2, 32, 32))
    with pytest.raises(InputError, match="InOrder"):
        exported(agent.decider)


ROBOT = """
import sys
sys.modules.update(torch=None, tempo_agents=None, onnx=None)
import numpy as np

class Robot:
    sent = []
    def observe(self):
        return {"top": np.random.randint(256, size=(48, 64, 3), dtype=np.uint8), "joints": [2.0, -2.0]}
    def send(self, action):
        self.sent.append(action)
        if len(self.sent) == 5:
            sys.exit(print(np.array(self.sent).tolist()))

robot = Robot()
"""


@pytest.mark.slow
def test_the_manuals_loop_runs_the_commands_file_with_no_torch(in_tmp, capsys):
    agent = untrained(TARGETS)
    Image.fromarray(pictures(np.random.default_rng(0), 64, 64)).save("goal.png")
    agent.save_pretrained("agent")
    assert main(["export", "--model", "agent", "--out", "agent.onnx", "--goal", "goal.png"]) == 0
    assert main(["export", "--model", "agent", "--out", "agent.onnx"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert str(ROOT).encode() not in (in_tmp / "agent.onnx").read_bytes()
    (loop,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/export.md").read_text(encoding="utf-8"), re.DOTALL)
    sent = np.array(json.loads(subprocess.check_output([sys.executable, "-c", ROBOT + loop])))
    assert sent.shape == (5, 2) and sent.std(0).all() and np.abs(sent - [2, -2]).max() <= 1


def test_lerobots_policy_holds_still_on_a_dead_camera_or_a_wrong_position():
    plugin = runpy.run_path(str(ROOT / "examples/lerobot_policy_tempo/lerobot_policy_tempo/driver.py"))
    memories, rng = [], np.random.default_rng(0)

    def run(_, given):
        memories.append(len(given["memory"]))
        return given["joints"] + 0.5, np.ones(1)

    about = {
        "cameras": {"top": None},
        "vectors": ["joints"],
        "ranges": {"joints": SPAN},
        "position": "joints",
    }
    about |= {"block": BLOCK, "noise": 1, "actions": vars(CONTINUOUS)}
    agent = SimpleNamespace(session=SimpleNamespace(run=run), about=about)
    driver, live = plugin["Driver"](agent, None, "position", 0), pictures(rng, 3, 32, 32)

    def step(frame, place):
        return driver.step({"top": frame, "joints": np.float32([place, 0])})[0], driver.reason

    with pytest.raises(ValueError, match="nowhere known to hold"):
        step(live[2], 9)
    assert step(live[0], 1) == (1.5, None)
    assert step(0 * live[0], 2) == step(0 * live[0], 1.75) == (2, "the picture from top is blank")
    assert step(live[1], 3) == (3.5, None) and memories == [0, 0]
    assert step(live[0], np.nan) == step(live[1], 9) == (3.5, "joints is outside its recorded range")
    assert [step(live[2], 0)[0] for _ in range(6)] == [0.5] * 2 * BLOCK + [0, 0]
    assert driver.reason == "the picture from top has frozen"

    # It cannot import our watch, so its own must agree with ours.
    for grain in (0, 20):
        ours, theirs, faults = CameraWatch(BLOCK), plugin["CameraWatch"](BLOCK), set()
        for count in rng.integers(1, 9, 60) ** rng.choice(2, 60, p=[0.8, 0.2]):
            frame = live[0] // rng.choice([2, 40], p=[0.9, 0.1]) + rng.integers(grain + 1, size=live[0].shape)
            for move in rng.uniform(0, 0.4, (count, 2)):
                faults.add(fault := ours.fault(np.uint8(frame), move))
                assert theirs.fault(np.uint8(frame), move) == fault
        assert len(faults) >= 3
