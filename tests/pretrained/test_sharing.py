import numpy as np
import pytest
from huggingface_hub import ModelCard

from tempo_agents import InputError, TempoAgent

from helpers import starts
from mock_hub import keeping


def test_a_pushed_agent_comes_back_at_its_revision(agent, monkeypatch):
    with keeping(monkeypatch) as hub:
        first = agent.push_to_hub("lab/agent", token="test")
        agent.with_settings(weight=0).push_to_hub("lab/agent", token="test")
        assert np.array_equal(
            TempoAgent.from_pretrained(first, device="cpu").plan(*starts(1)), agent.plan(*starts(1))
        )
        assert TempoAgent.from_pretrained("hf://lab/agent").settings.weight == 0
    assert TempoAgent.from_pretrained(first).settings.weight == 0.5  # from the cache
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert TempoAgent.from_pretrained("hf://lab/agent").settings.weight == 0
    files = hub.commits[first.partition("@")[2]]
    card = ModelCard(files.pop("README.md").decode())
    assert set(files) == {"config.json", "model.safetensors"} and hub.created["name"] == "agent"
    assert card.data.library_name == "tempo-agents" and "Task: TwoRoom" in card.text
    with pytest.raises(InputError, match="user/name"):
        TempoAgent.from_pretrained("hf://agent")
