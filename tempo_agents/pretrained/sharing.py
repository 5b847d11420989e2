"""Agents on the Hugging Face Hub. A repository holds an agent's two files and a model card, and no code."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tempo_agents.world_models.checkpoints import CONFIG, WEIGHTS
from tempo_agents.world_models.verdict import lines
from tempo_datasets.errors import InputError
from tempo_datasets.home import cache_folder
from tempo_datasets.hub import answering, cause_of, status_of

logger = logging.getLogger(__name__)

PREFIX = "hf://"
CARD = """\
# {repo}

An agent for tempo-agents, which plans to a goal image with a frozen world model and a learned distance.

```python
from tempo_agents import TempoAgent

agent = TempoAgent.from_pretrained("hf://{repo}")
```

```text
{facts}
```
"""


def download(name: str) -> Path:
    """The folder of `hf://user/name` or `hf://user/name@revision`."""
    import huggingface_hub as hub

    repo, _, revision = name.removeprefix(PREFIX).partition("@")
    _require_repo(repo)
    cache, wanted = cache_folder("hub"), revision or "main"
    kept = hub.try_to_load_from_cache(repo, WEIGHTS, cache, wanted)
    # A commit never changes, so what is cached of one needs no network.
    if isinstance(kept, str) and Path(kept).parent.name == wanted:
        return Path(kept).parent
    try:
        with answering(hub.hf_hub_url(repo, CONFIG, revision=wanted), name, "give a folder that holds it"):
            folder = Path(hub.hf_hub_download(repo, CONFIG, revision=wanted, cache_dir=cache)).parent
            hub.hf_hub_download(repo, WEIGHTS, revision=folder.name, cache_dir=cache)  # of the same commit
    except InputError as error:
        if not isinstance(kept, str) or status_of(error) is not None:
            raise
        logger.warning(
            "The Hub cannot be reached, so %s is the cached revision %s.", name, Path(kept).parent.name
        )
        return Path(kept).parent
    return folder


def upload(folder: Path, repo: str, provenance: Mapping[str, Any], private: bool, token: str | None) -> str:
    """Commit a saved agent with its card, and return the name that loads that revision."""
    import huggingface_hub as hub

    _require_repo(repo)
    train = provenance.get("train", {})
    facts = [f"Task: {provenance.get('task')}", f"Objective: {train.get('objective')}"]
    facts += lines(provenance["verdict"]) if provenance.get("verdict") else []
    about = hub.ModelCardData(library_name="tempo-agents", tags=["world-model", "planning", "robotics"])
    body = CARD.format(repo=repo, facts="\n".join(facts).replace("`", "'"))
    files: dict[str, Any] = {name: folder / name for name in (CONFIG, WEIGHTS)}
    files["README.md"] = f"---\n{about.to_yaml()}\n---\n\n{body}".encode()
    api = hub.HfApi(token=token)
    try:
        api.create_repo(repo, private=private, exist_ok=True)
        added = [hub.CommitOperationAdd(name, contents) for name, contents in files.items()]
        commit = api.create_commit(repo, added, commit_message="Add a tempo-agents agent")
    except Exception as error:  # their kinds change with the Hub client's HTTP library
        raise InputError(f"Could not push to {repo}: {cause_of(error)}.") from error
    return f"{PREFIX}{repo}@{commit.oid}"


def _require_repo(repo: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo):
        raise InputError(f"A repository on the Hub is written user/name, got {repo!r}.")
