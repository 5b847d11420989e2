import gymnasium as gym
import numpy as np
import pytest
import shapely

from tempo_envs.tasks.angles import angle_between, rotation
from tempo_envs.tasks.pushobj import SHAPES, PushObj
from tempo_envs.tasks.pusht import _outline, set_up


@pytest.mark.parametrize(
    ("variant", "shapes"), [("", {"T", "Z", "square", "small_tee"}), ("-unseen", {"L", "I", "+"})]
)
def test_the_expert_brings_each_shape_nearer_its_target_on_a_bare_table(variant, shapes):
    table, seen, errors = gym.make(f"tempo/PushObj{variant}-v0").unwrapped, set(), []

    def error():
        pose, target = table.state()[2:5], table._table.goal_pose
        return np.linalg.norm(pose[:2] - target[:2]), abs(angle_between(pose[2], target[2]))

    for seed in range(20):
        steps, before = table.play_expert(seed), error()
        list(steps)
        errors.append([before, error()])
        seen.add(SHAPES[table.scene()])
        frame = table.draw().astype(int)
        assert (frame[..., 1] - frame[..., 2]).max() < 20  # no green target
    before, after = np.median(errors, axis=0)
    assert seen == shapes and (after < before / 4).all()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_a_turned_block_counts_if_and_only_if_it_covers_the_same_ground(shape, quarter_turns):
    table = PushObj()
    set_up(table._table, shape)
    block, states, outlines = table._table.block, [], []
    for angle in (0.3, 0.3 + quarter_turns * np.pi / 2):
        block.angle = angle
        block.position = tuple(250 - rotation(angle) @ block.center_of_gravity)
        states.append(np.array([50, 50, *block.position, angle, 0, 0, SHAPES.index(shape)]))
        outlines.append(_outline(block))
    assert table.reached(*states) == (shapely.symmetric_difference(*outlines).area < 10)
