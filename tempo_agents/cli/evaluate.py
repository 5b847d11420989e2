from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from tempo_agents.agent import TempoAgent
from tempo_agents.cli.common import Hardware, list_written, metric_named, next_run, task_name, workers_for
from tempo_agents.experiments.arms import (
    control_arms,
    import_arm,
    our_arm,
    paper_arms,
    plain_options,
    saved_arm,
    under_lewm_protocol,
)
from tempo_agents.experiments.conditions import Condition
from tempo_agents.experiments.evaluation import Run, window_indices
from tempo_agents.experiments.results import RESULT_FOLDER
from tempo_agents.experiments.rollouts import Agent
from tempo_agents.making.schedule import MAX_ROUNDS
from tempo_agents.planning.settings import GuidedSettings, SearchSettings
from tempo_agents.pretrained.names import BEST, NAMES
from tempo_agents.pretrained.sources import has_metric, is_foreign, size_at
from tempo_datasets import InputError
from tempo_datasets.errors import require_at_most, require_choice, require_whole
from tempo_datasets.files import require_free
from tempo_envs.registry import resolve


@dataclass(frozen=True)
class EnvFlags:
    budget: int | None = None
    """The most steps in an episode. By default twice the offset, and 150 for cross-room."""
    split: str = "eval"
    """eval or train. Tune on train."""
    dataset: str | None = None
    """Cut windows from this data set, in any format that has states, instead of simulating them."""
    skip_solved: bool | None = None
    """Leave out windows that are solved at the start. By default as in the paper."""
    image_size: int | None = None
    """The side of a frame, in pixels. By default 224, or a benchmark's own."""
    render_quality: str = "default"
    """default, light or fast."""
    severity: float = 1.0
    """Scales a shift."""
    shift_goal: bool = False
    """Shift the goal frame too."""


@dataclass(frozen=True)
class Command:
    """Run the floors, the flat planner, TEMPO and your arms on the same windows. A stopped run resumes."""

    task: str = "tworoom"
    """A name such as tworoom-crossroom, an ID, or package:Env-v0."""
    model: str | None = None
    """The name or folder behind the flat and TEMPO arms, or none. By default lewm/TASK."""
    size: str = "compact"
    """compact, or full for the published weights of lewm/pusht, lewm/tworoom, lewm/reacher and lewm/cube."""
    metric: str | None = None
    """package:factory, for an agent that was saved with a distance of your own."""
    protocol: str = "tempo"
    """tempo; lewm, as the TEMPO paper tells it (10 iterations outside Push-T, one frame on TwoRoom); or
    lewm-released, as LeWM's code runs (30 iterations and one frame everywhere)."""
    arm: Annotated[list[str], tyro.conf.UseAppendAction] = field(default_factory=list)
    """A further arm, as name=package:factory. The factory may take task and agent. May be repeated."""
    route: bool = False
    """Add an arm of ours that aims each plan at a subgoal, and the arm of --clamp beside it."""
    clamp: bool = False
    """Add TEMPO with candidates clamped to the action bounds, as those of a route are."""
    prior: bool = False
    """Add an arm of ours that searches among the rollouts of an action prior."""
    best: bool = False
    """Add the arm best/TASK: the shipped weights and settings that do best on the task."""
    controls: bool = False
    """Add three controls of --best, or else of --prior: a wrong goal, no search, and the flat cost."""
    adapt: bool = False
    """Add an arm of ours that first adapts its encoder to the shift. --route joins this arm."""
    adapt_rounds: int = 2
    """The rounds of 50 train windows that --adapt learns from."""
    hold: bool = False
    """Play on after a success, and report success at the end: for --best, with and without stay."""
    explain: bool = False
    """Sort each failure by its cause, and show imagined frames and costs in the report."""
    skip: tuple[Literal["flat", "TEMPO", "clamp", "saved"], ...] = ()
    """Arms to leave out, which saves their time. saved is the model with the settings it was saved with."""
    offset: tuple[int, ...] = ()
    """How many steps away the goal is, one or several. By default 25; for shifts 75, or 40 on Wall."""
    windows: int = 250
    """How many windows each arm runs."""
    first_window: int = 0
    """The index of the first window."""
    num_envs: int = 25
    """Windows run side by side. Outcomes do not depend on it."""
    workers: int | None = None
    """Processes for the simulators. By default 1, and on MuJoCo tasks one a core, at most 4."""
    gif_windows: int = 4
    """How many windows, from the first, a GIF shows."""
    out: Path | None = None
    """The folder to write. By default a new one under runs/."""
    overwrite: bool = False
    """Replace the folder if it holds a result."""
    env: EnvFlags = field(default_factory=EnvFlags)
    planner: SearchSettings = field(default_factory=SearchSettings)
    guided: GuidedSettings = field(default_factory=GuidedSettings)
    hardware: Hardware = field(default_factory=Hardware)

    def run(self, command: str) -> None:
        if (self.env.severity != 1 or self.env.shift_goal or self.adapt) and not resolve(self.task).shift:
            raise InputError("--severity, --shift-goal and --adapt need a shift, as in --task tworoom-blur.")
        cells = [{"goal_offset": offset} for offset in self.offset or [None]]
        out = self.out or next_run("evaluate")
        self.run_cells(command, out, cells)
        list_written(out)

    def run_cells(
        self, command: str, out: Path, cells: Sequence[dict[str, Any]], online_rounds: int = 0
    ) -> None:
        require_whole(1, windows=self.windows, adapt_rounds=self.adapt_rounds)
        if self.adapt_rounds != Command.adapt_rounds and (online_rounds or not self.adapt):
            raise InputError("--adapt-rounds needs --adapt, and is not for `tempo shifts --learn-online`.")
        require_at_most(MAX_ROUNDS, online_rounds=online_rounds, adapt_rounds=self.adapt_rounds)
        require_whole(0, first_window=self.first_window)
        windows = window_indices(range(self.first_window, self.first_window + self.windows))
        require_free(out, self.overwrite, RESULT_FOLDER)
        self.hardware.limit_threads(size_at(self.model, self.size))
        conditions = [Condition.of(self.task, {**asdict(self.env), **cell}) for cell in cells]
        run = Run(
            self._arms(),
            windows,
            self.num_envs,
            online_rounds,
            self.gif_windows,
            command,
            workers_for(self.task, self.workers),
            self.adapt * self.adapt_rounds,
            self.hold,
            self.explain,
        )
        print(run.on(conditions, out, self.overwrite), end="\n\n")

    def _arms(self) -> dict[str, Agent]:
        shipped = f"lewm/{task_name(self.task)}"
        known = shipped in NAMES or self.size == "full"
        # A benchmark has our agent alone.
        best = self.best or (self.model is None and not known and shipped.replace("lewm", "best") in BEST)
        if self.model is None and not (known or best or self.arm):
            raise InputError(
                f"No agent ships for {self.task}. Give --model or --arm, or --model none for floors."
            )
        model = self.model or (shipped if known else "none")
        if self.guided != GuidedSettings() and not self.prior:
            raise InputError("--rollouts and --refinements are those of --prior. Add that flag.")
        arms: dict[str, Agent] = {}
        saved = None if model == "none" else self._saved(model)
        agent = saved and self._with_flags(saved)
        if saved and agent:
            arms = paper_arms(agent) | our_arm(agent, clamp=self.clamp or self.route)
            arms |= our_arm(agent, route=self.route, adapt=self.adapt)
            arms |= our_arm(agent.with_settings(**asdict(self.guided)), prior=self.prior)
            arms |= {} if "saved" in self.skip else saved_arm(saved, arms)
            arms = {name: arm for name, arm in arms.items() if name.removesuffix(" (ours)") not in self.skip}
        elif self.route or (self.adapt and not best) or self.prior or self.clamp:
            raise InputError(
                "--route, --clamp, --adapt and --prior need a model. Give --model a name or a folder."
            )
        arms |= self._best_arms() if best else {}
        if self.controls:
            tested = "best (ours)" if best else "prior (ours)" if self.prior else next(reversed(arms), "")
            if not (isinstance(guided := arms.get(tested), TempoAgent) and guided.settings.prior):
                raise InputError(
                    "--controls tests an action prior. Add --prior, or --best where that has one."
                )
            arms |= control_arms(tested, guided)
        for text in self.arm:
            name, arm = import_arm(text, task=task_name(self.task), agent=agent and agent.with_settings())
            if name in arms:
                raise InputError(f"Two arms are called {name!r}. Give yours another name.")
            arms[name] = arm
        return arms

    def _best_arms(self) -> dict[str, Agent]:
        require_choice("agent for --best", name := f"best/{task_name(self.task)}", BEST)
        best = TempoAgent.from_pretrained(name, device=self.hardware.device, seed=self.planner.seed)
        adapting = {"best + adapt (ours)": best.with_settings(adapt=True)} if self.adapt else {}
        passing = {"best, not staying (ours)": best.with_settings(stay=False)} if self.hold else {}
        return {"best (ours)": best, **adapting, **(passing if best.settings.stay else {})}

    def _saved(self, model: str) -> TempoAgent:
        require_choice("protocol", self.protocol, ["tempo", "lewm", "lewm-released"])
        if self.protocol != "tempo" and self.planner.iterations != SearchSettings.iterations:
            raise InputError("That --protocol sets the iterations itself. Leave out one of the two flags.")
        # A model that is given its distance as it loads gets a prior only if it is asked for one then.
        fitted_too: dict[str, Any] = (
            {"prior": True} if self.prior and not has_metric(model, self.size) else {}
        )
        agent = TempoAgent.from_pretrained(
            model,
            size=self.size,
            # One of our agents may be run on another task, and others' checkpoints must be told theirs.
            task=self.task if is_foreign(Path(model)) else None,
            device=self.hardware.device,
            metric=metric_named(self.metric),
            **fitted_too,
        )
        agent = agent.with_settings(prior=False) if fitted_too else agent
        return agent.with_settings(seed=self.planner.seed) if self.planner.seed else agent

    def _with_flags(self, saved: TempoAgent) -> TempoAgent:
        """The paper's method on the saved weights."""
        agent = saved.with_settings(**plain_options(saved), **self.planner.plain())
        if self.protocol == "tempo":
            return agent
        return under_lewm_protocol(agent, resolve(self.task).task.name, self.protocol == "lewm-released")
