from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from tempo_agents.agent import TempoAgent
from tempo_agents.goals import AnyOf
from tempo_datasets.errors import InputError
from tempo_datasets.files import atomic, require_free


@dataclass(frozen=True)
class Command:
    """Write an agent as one ONNX file, which runs with onnxruntime and NumPy alone."""

    model: str
    """An agent's name or folder."""
    out: Path = Path("agent.onnx")
    """The file to write."""
    goal: tuple[Path, ...] = ()
    """Pictures of the finished state, to go with it in place of the agent's saved goal."""
    overwrite: bool = False
    """Replace the file."""

    def run(self, command: str) -> None:
        if not find_spec("onnxscript"):
            raise InputError('Exporting needs the export extra: pip install ".[export]".')
        from tempo_agents.export.file import exported

        require_free(self.out, self.overwrite)
        agent = TempoAgent.from_pretrained(self.model, device="cpu")
        if self.goal:
            agent.goal = AnyOf(self.goal)
        content = exported(agent.decider).SerializeToString()
        with atomic(self.out, overwrite=self.overwrite) as draft:
            draft.write_bytes(content)
        print(
            f"Wrote {self.out}: {len(content) / 1e6:.1f} MB, with {'a' if agent.parts.goal else 'no'} goal."
        )
