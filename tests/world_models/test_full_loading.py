import hashlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from stable_worldmodel.wm.utils import save_pretrained

from tempo_agents import InputError, TempoAgent
from tempo_agents.cli import main
from tempo_agents.making import fitting
from tempo_agents.metric import MetricLearner
from tempo_agents.pretrained.published import PUBLISHED
from tempo_agents.world_models import FullWorldModel

import reference
from helpers import QUICK, interrupt_call, starts
from mock_hub import serving

TWOROOM = PUBLISHED["lewm/tworoom"]


@pytest.fixture(autouse=True)
def short_fit(monkeypatch):
    monkeypatch.setattr(fitting, "FULL_SIZE_FRAMES", 60)
    learn = MetricLearner.learn
    monkeypatch.setattr(MetricLearner, "learn", lambda self, steps: learn(self, min(steps, 5 - self.steps)))


@pytest.fixture
def checkpoint(tmp_path):
    return reference.save(reference.build(), tmp_path / "checkpoint")


@pytest.fixture
def hub(checkpoint, monkeypatch):
    """It serves a small model as lewm/tworoom's pinned revision."""
    body = (checkpoint / "weights.pt").read_bytes()
    monkeypatch.setitem(PUBLISHED, "lewm/tworoom", TWOROOM._replace(sha256=hashlib.sha256(body).hexdigest()))
    path = f"/quentinll/lewm-tworooms/resolve/{TWOROOM.revision}/weights.pt"
    with serving(path, body, TWOROOM.revision, monkeypatch) as server:
        yield server


def published(**settings):
    return TempoAgent.from_pretrained("lewm/tworoom", size="full", device="cpu", **QUICK, **settings)


def test_the_first_call_downloads_and_fits_and_the_second_does_neither(hub, monkeypatch, caplog, tmp_path):
    state = torch.get_rng_state()
    first = published()
    assert torch.equal(torch.get_rng_state(), state)
    assert "60 frames will take about" in caplog.text and "compact" not in caplog.text
    assert first.size == "full" and first.env_kwargs == {"frame_stride": 5, "image_size": 28}
    assert first.world_model.action_std.tolist() == pytest.approx([0.867547357, 0.868638307] * 5)
    assert first.parts.actions.mean == pytest.approx([0.003093416, -0.05298254])
    assert first.provenance["train"]["published"] == f"quentinll/lewm-tworooms@{TWOROOM.revision}"

    hub.asked.clear()
    interrupt_call(monkeypatch, fitting, "fit_parts", 1)
    assert np.array_equal(published().plan(*starts(2)), first.plan(*starts(2))) and not hub.asked
    assert published(seed=1, weight=0).settings.seed == 1
    first.save_pretrained(tmp_path / "saved")
    assert np.array_equal(
        TempoAgent.from_pretrained(tmp_path / "saved").plan(*starts(2)), first.plan(*starts(2))
    )


def test_a_download_with_another_hash_is_refused(hub, tempo_home):
    hub.body += b"0"
    with pytest.raises(InputError, match=r"published SHA-256\. Delete .*lewm-tworooms and"):
        published()
    assert not (tempo_home / "agents").exists()


def test_no_network_or_no_access_is_said_without_retries(hub, monkeypatch):
    with pytest.raises(
        InputError, match=r"Could not download the full-size lewm/pusht from http.*weights\.pt"
    ):
        TempoAgent.from_pretrained("lewm/pusht", size="full")
    hub.shutdown()
    hub.server_close()
    waits = interrupt_call(monkeypatch, time, "sleep", 0)
    with pytest.raises(InputError, match=r"Could not download.*Check the network"):
        published()
    assert not waits


def test_the_published_file_is_known_wherever_it_lies(hub, checkpoint):
    (checkpoint / "config.json").unlink()
    agent = TempoAgent.from_pretrained(checkpoint / "weights.pt")
    assert agent.provenance["task"] == "TwoRoom" and not hub.asked
    with pytest.raises(InputError, match="trained on TwoRoom, not on pusht"):
        TempoAgent.from_pretrained(checkpoint / "weights.pt", task="pusht")


def test_no_size_stands_in_for_the_other(agent, tmp_path):
    with pytest.raises(InputError, match=r"No full-size pldm/pusht is published.*lewm/cube"):
        TempoAgent.from_pretrained("pldm/pusht", size="full")
    agent.save_pretrained(tmp_path / "agent")
    with pytest.raises(InputError, match="holds a compact model"):
        TempoAgent.from_pretrained(tmp_path / "agent", size="full")


def test_a_folder_from_their_save_pretrained(tmp_path):
    model = reference.build(kind="PLDM")
    save_pretrained(model, "run", OmegaConf.create(reference.config_of(model)), cache_dir=str(tmp_path))
    folder = tmp_path / "checkpoints/run"
    with pytest.raises(InputError, match="Pass task= or dataset="):
        TempoAgent.from_pretrained(folder)
    with pytest.raises(InputError, match="each of 2 action axes"):
        TempoAgent.from_pretrained(folder, task="cube")
    agent = TempoAgent.from_pretrained(folder, task="wall", **QUICK)
    assert agent.act(*starts(3, "tempo/Wall-v0")).shape == (3, 2)
    assert agent.world_model.action_std[:2].tolist() == pytest.approx(agent.parts.actions.std)


def test_where_a_checkpoints_action_scaler_comes_from(checkpoint, dataset, caplog):
    def spread(**keywords):
        return TempoAgent.from_pretrained(checkpoint, **keywords).world_model.action_std[0].item()

    assert spread(task="pusht") == pytest.approx(0.20846744) and "the published data set" in caplog.text
    assert spread(dataset=dataset) == pytest.approx(dataset.actions(range(40))[:, 0].std(), abs=0.05)
    (checkpoint / "action-stats.json").write_text('{"mean": [0, 0], "std": [3, 4]}', "utf-8-sig")
    assert spread(task="pusht") == 3
    (checkpoint / "action-stats.json").write_text('{"mean": [0, 0], "std": [0, 4]}')
    with pytest.raises(InputError, match=r"action-stats\.json must hold"):
        spread(task="pusht")


def test_the_cache_is_keyed_by_contents(checkpoint, dataset, tmp_path, tempo_home):
    def fits(folder=checkpoint, **keywords):
        TempoAgent.from_pretrained(folder, **keywords)
        return len(list(tempo_home.glob("agents/*/config.json")))

    episodes = list(dataset.read(range(4)))
    assert fits(dataset=episodes) == 1
    assert fits(checkpoint.rename(tmp_path / "moved"), dataset=list(dataset.read(range(4)))) == 1
    reference.save(reference.build(seed=1), checkpoint)
    assert fits(dataset=episodes) == 2
    episodes[0].frames[0, 0, 0] += 1
    assert fits(dataset=episodes) == 3
    (checkpoint / "config.json").write_text('{"_target_": "LeWM", "predictor": {"heads": 6}}')
    assert fits(dataset=episodes) == 4  # the number of heads is in no tensor
    with pytest.raises(InputError, match="episodes of TwoRoom, not of Wall"):
        fits(dataset=dataset, task="wall")


def test_two_callers_that_race_fit_once(checkpoint, dataset, monkeypatch, caplog):
    fit, fits = fitting.fit_parts, []

    def once_the_other_waits(*arguments, **keywords):
        fits.append(arguments)
        while "Waiting for another process" not in caplog.text and len(fits) == 1:
            time.sleep(0.01)
        return fit(*arguments, **keywords)

    monkeypatch.setattr(fitting, "fit_parts", once_the_other_waits)
    with ThreadPoolExecutor(2) as pool:  # each holds a file lock of its own, as a process would
        one, other = pool.map(lambda _: TempoAgent.from_pretrained(checkpoint, dataset=dataset), range(2))
    assert len(fits) == 1 and one.steps_to_goal(*starts(1)) == other.steps_to_goal(*starts(1))


def test_the_model_is_given_real_frames_only(checkpoint, monkeypatch):
    agent = TempoAgent.from_pretrained(
        checkpoint, task="tworoom", samples=2, iterations=1, elites=1, execute=1
    )
    calls, (frames, goals) = interrupt_call(monkeypatch, FullWorldModel, "rollout", 0), starts(2)
    for step in range(16):
        agent.act(frames, goals, first=[False, step == 10])
    assert [latents.shape[1] for _, latents, _, _ in calls] == [1, 1, 2, 2, 1, 3, 2, 3]


def test_a_checkpoints_path_needs_no_size_and_no_data_set(checkpoint, in_tmp):
    assert (
        main(
            [
                "fit",
                "--model",
                str(checkpoint),
                "--online-rounds",
                "0",
                "--offline-steps",
                "5",
                "--out",
                "agent",
            ]
        )
        == 0
    )
    assert TempoAgent.from_pretrained("agent").provenance["fit"]["data"]["simulated"]


def test_lewms_protocol_and_the_online_rounds_from_the_command_line(hub, in_tmp, capsys):
    search = ["--samples", "4", "--elites", "2"]
    online = [
        "--online-rounds",
        "1",
        "--round-episodes",
        "2",
        "--offset",
        "10",
        "--iterations",
        "1",
        "--offline-steps",
        "5",
    ]
    assert main(["fit", "--size", "full", "--out", "agent", *online, *search]) == 0
    assert TempoAgent.from_pretrained("agent").provenance["online_episodes"] == 2
    assert "The online rounds will take up to" in capsys.readouterr().err
    run = ["evaluate", "--windows", "2", "--gif-windows", "0", *search]
    assert main([*run, "--protocol", "lewm", "--size", "full", "--out", "run"]) == 0
    record = json.loads((in_tmp / "run/results.json").read_text())
    flat = record["arms"]["flat"]
    assert (flat["size"], flat["context_length"], flat["settings"]["iterations"]) == ("full", 1, 10)
    said = " ".join(record["departures"])
    assert "quentinll/lewm-tworooms" in said and "context_length=1" in said and "Model size" not in said
    assert main([*run, "--protocol", "lewm"]) == 2 and "takes --size full" in capsys.readouterr().err
    assert (
        main([*run, "--protocol", "lewm-released", "--model", "agent", "--task", "wall", "--out", "released"])
        == 0
    )
    flat = json.loads((in_tmp / "released/results.json").read_text())["arms"]["flat"]
    assert (flat["context_length"], flat["settings"]["iterations"]) == (1, 30)
