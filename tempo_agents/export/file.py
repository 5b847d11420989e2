"""The ONNX file: the traced decision, the step around it, and what a robot's loop must know."""

import json
import logging
import warnings
from dataclasses import asdict
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from tempo_agents.decision import Decider
from tempo_agents.export.traced import GivenNoise, GoalEncoder, Observe, Plan, Stay
from tempo_agents.inputs import allowed_range
from tempo_agents.metric.registry import CUSTOM, name_of
from tempo_agents.prior.flow import FlowPrior
from tempo_agents.world_models.compact.model import CompactWorldModel
from tempo_datasets.dataset import PIXELS
from tempo_datasets.errors import InputError

FORMAT_VERSION, OPSET, IR_VERSION = 1, 18, 10
OWN_NAMES = ("goal", "memory", "noise", "action", "next_memory")
# One step. The memory is the step's place in its block, the episode's state, and the goal's latents.
# The empty branches are filled with traced graphs, which thus run only when they are due.
# Adding `_pixels`, which is 0, keeps onnxruntime from trying a goal that is not saved as it loads.
STEP = """
step (uint8[K, goal_height, goal_width, 3] goal, float[M] memory, float[{noise}] noise)
    => ({action} action, float[N] next_memory)
<int64 _none = {{0}}, int64[1] _0 = {{0}}, int64[1] _1 = {{1}}, int64[1] _block = {{{block}}},
 int64[1] _plan_end = {{{plan}}}, int64[1] _state_end = {{{state}}}, int64[1] _end = {{{end}}},
 int64[2] _by_latent = {{-1, {latent}}}, int64[2] _by_step = {{{block}, -1}}, int64[1] _flat = {{-1}},
 int64[2] _by_example = {{{examples}, {latent}}}>
{{
    _size = Size(memory)
    _first = Equal(_size, _none)
    _memory = If(_first) <
        then_branch = begin () => (float[?] _begun) {{
            _pixels = Size(goal)
            _unsaid = Equal(_pixels, _none)
            _latents = If(_unsaid) <
                then_branch = saved () => (float[?, ?] _kept) {{
                    _shape = Add(_by_example, _pixels)
                    _kept = Reshape(_saved, _shape)
                }},
                else_branch = encode () => () {{}}>
            _joined = Reshape(_latents, _flat)
            _blank = ConstantOfShape(_state_end)
            _begun = Concat<axis = 0>(_blank, _joined)
        }},
        else_branch = go_on () => (float[?] _same) {{ _same = Identity(memory) }}>
    _place = Slice(_memory, _0, _1)
    _state = Slice(_memory, _1, _state_end)
    _tail = Slice(_memory, _state_end, _end)
    _goals = Reshape(_tail, _by_latent)
    _step = Cast<to = 7>(_place)
    _due = Equal(_step, _0)
    _now = If(_due) <
        then_branch = decide () => (float[?] _decided) {{
            _decided = If(_stays) <
                then_branch = stay () => (float[?] _unused) {{ _unused = Identity(_seen) }},
                else_branch = move () => (float[?] _moving) {{
                    _moving = If(_run_out) <
                        then_branch = plan () => () {{}},
                        else_branch = keep () => (float[?] _planned_on) {{ _planned_on = Identity(_seen) }}>
                }}>
        }},
        else_branch = follow () => (float[?] _old) {{ _old = Identity(_state) }}>
    _plan = Slice(_now, _0, _plan_end)
    _steps = Reshape(_plan, _by_step)
    _row = Gather(_steps, _step)
    _planned = Squeeze(_row, _0)
    _later = Add(_step, _1)
    _wrapped = Mod(_later, _block)
    _next = Cast<to = 1>(_wrapped)
    next_memory = Concat<axis = 0>(_next, _now, _tail)
}}
"""


def require_exportable(decider: Decider) -> None:
    parts, settings = decider.parts, decider.settings
    reasons = {
        f"its {' and '.join(settings.own)} is your own code": settings.own,
        "its distance is your own code": name_of(parts.metric) == CUSTOM,
        "its world model is not a compact one": type(parts.world_model) is not CompactWorldModel,
        "it adapts its encoder as it runs": settings.adapt,
        "it follows routes through recorded episodes": settings.route,
        "its action prior is a mixture": settings.needs_prior and not isinstance(parts.prior, FlowPrior),
        "it predicts in bfloat16": settings.bf16,
    }
    if found := [reason for reason, holds in reasons.items() if holds]:
        raise InputError(
            f"This agent cannot be exported: {', and '.join(found)}. "
            "One that `tempo make` makes from recordings can."
        )
    if parts.goal and len(parts.goal) > 1:
        raise InputError("An InOrder goal cannot be exported. Give one of its steps with --goal.")


@torch.no_grad()
def exported(decider: Decider) -> onnx.ModelProto:
    """The file's content, for an agent on the CPU."""
    require_exportable(decider)
    parts, plan = decider.parts, Plan(decider)
    tiles, position, latent = parts.sensors.tiles, parts.sensors.position, parts.metric.latent_dim
    cameras = list(tiles.cameras) if tiles else [parts.sensors.camera or PIXELS]
    spans: dict[str, Any] = dict(tiles.proprio if tiles else {})
    sensors = {name: torch.zeros(150, 170, 3, dtype=torch.uint8) for name in cameras}
    sensors |= {name: torch.zeros(len(low)) for name, (low, _) in spans.items()}
    shapes: dict[str, list[Any]] = {name: [f"{name}_height", f"{name}_width", 3] for name in cameras}
    shapes |= {name: [len(low)] for name, (low, _) in spans.items()}
    if position:
        shapes[position.name], spans[position.name] = [decider.axes], spans.get(position.name, position.span)
    if taken := shapes.keys() & OWN_NAMES:
        raise InputError(f"The file keeps the name {min(taken)} for itself. Rename that sensor's column.")

    state, goals = torch.zeros(plan.size), torch.zeros(5, latent)
    with GivenNoise(None) as counted:
        plan.planned(state, goals)
    before, seen = {"_state": state, "_goals": goals, **sensors}, {"_seen": state, "_goals": goals}
    free = torch.export.Dim.DYNAMIC
    sides = tuple({0: free, 1: free} if name in cameras else None for name in sensors)
    pictures = {"goal": torch.zeros(5, 150, 170, 3, dtype=torch.uint8)}
    branches = {
        "decide": _traced("decide", Observe(decider), before, (None, {0: free}, sides)),
        "plan": _traced("plan", plan, {**seen, "noise": torch.zeros(counted.used)}, (None, {0: free}, None)),
        "encode": _traced("encode", GoalEncoder(decider), pictures, (dict.fromkeys(range(3), free),)),
    }
    if decider.settings.stay:
        branches["stay"] = _traced("stay", Stay(decider), seen, (None, {0: free}))

    saved = decider.encode_goals(parts.goal)[0] if parts.goal else goals[:0]
    lone = parts.actions.discrete and decider.axes == 1
    graph = onnx.parser.parse_graph(
        STEP.format(
            noise=counted.used,
            action=("int64" if parts.actions.discrete else "float") + f"[{decider.axes}]" * (not lone),
            block=decider.block,
            plan=decider.block * decider.axes,
            state=1 + len(state),
            latent=latent,
            examples=len(saved) or 1,
            end=np.iinfo(np.int64).max,
        )
    )
    graph.initializer.append(numpy_helper.from_array(saved.numpy(), "_saved"))
    _fill(graph, branches)
    graph.input.extend(
        helper.make_tensor_value_info(
            name, TensorProto.UINT8 if name in cameras else TensorProto.FLOAT, shape
        )
        for name, shape in shapes.items()
    )
    graph.node.append(
        helper.make_node("Sum", ["_planned", *([position.name] if position else [])], ["_free"])
    )
    action = "_free"
    if position and (fence := parts.fence):  # as `Parts.fenced`
        for bound, (wider, inside) in zip(fence, [("Min", "Max"), ("Max", "Min")], strict=True):
            graph.initializer.append(numpy_helper.from_array(bound.astype(np.float32), f"_{wider}"))
            graph.node.append(helper.make_node(wider, [f"_{wider}", position.name], [f"_{wider}_here"]))
            graph.node.append(
                helper.make_node(inside, [action, f"_{wider}_here"], [action := f"_{wider}_kept"])
            )
    graph.node.extend(
        [
            helper.make_node("Squeeze" if lone else "Identity", [action], ["_shaped"]),
            helper.make_node("Cast", ["_shaped"], ["action"], to=graph.output[0].type.tensor_type.elem_type),
        ]
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="tempo-agents",
    )
    about = {
        "format_version": FORMAT_VERSION,
        "cameras": dict(zip_longest(cameras, (one["shape"] for one in parts.sensors.scenery))),
        "vectors": [name for name in shapes if name not in cameras],
        "ranges": {name: np.stack(allowed_range(span)).tolist() for name, span in spans.items() if span},
        "position": position and position.name,
        "noise": counted.used,
        "has_goal": bool(parts.goal),
        "fps": parts.sensors.fps,
        "block": decider.block,
        "hold": "position" if position and parts.hold == "zero" else parts.hold,
        "actions": asdict(parts.actions),
    }
    helper.set_model_props(model, {"tempo": json.dumps(about)})
    return model


def _traced(name: str, module: nn.Module, inputs: dict[str, Tensor], free: tuple) -> onnx.GraphProto:
    """A branch, which reads its inputs by their names from the graph around it."""
    for library in ("torch.onnx", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # they are about torch's own insides
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            dynamic_shapes=free,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return _set_apart(program.model_proto.graph, f"_{name}/", {"", *inputs})


def _set_apart(graph: onnx.GraphProto, prefix: str, shared: set[str]) -> onnx.GraphProto:
    """With a prefix on its own names. Onnx's function for that misses those that an inner branch reads."""
    for field in ("input", "value_info"):
        graph.ClearField(field)
    for one in (graph, *graph.node, *graph.output, *graph.initializer):
        one.name = prefix + one.name
        one.ClearField("metadata_props")  # stack traces, with the paths of this machine
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [one if one in shared else prefix + one for one in names]
        for inner in (one.g for one in node.attribute if one.HasField("g")):
            _set_apart(inner, prefix, shared)
    return graph


def _fill(graph: onnx.GraphProto, branches: dict[str, onnx.GraphProto]) -> None:
    for branch in (one.g for node in graph.node if node.op_type == "If" for one in node.attribute):
        if branch.name == "decide":  # it observes before anything else
            _fill(branch, branches)
            observe, rest = branches["decide"], list(branch.node)
            results = zip(observe.output, ("_seen", "_stays", "_run_out"), strict=True)
            named = [helper.make_node("Identity", [one.name], [name]) for one, name in results]
            nodes = [*observe.node, *named, *rest]
            branch.CopyFrom(helper.make_graph(nodes, "decide", [], branch.output, observe.initializer))
        elif branch.name in branches:
            branch.CopyFrom(branches[branch.name])
        elif branch.name == "saved":  # a graph cannot raise, but onnxruntime names the node that fails
            branch.node[-1].name = "This agent has no goal of its own. Give one."
        else:
            _fill(branch, branches)
