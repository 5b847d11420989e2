"""LeWM and PLDM built from transformers' ViT and stable-worldmodel's classes, with none of our code."""

import json
import re

import torch
from stable_worldmodel.wm.lewm import LeWM, module
from stable_worldmodel.wm.pldm import PLDM
from torch import nn
from torchvision.transforms import v2
from transformers import ViTConfig, ViTModel

PUBLISHED_SIZES = {"image": 224, "width": 192, "layers": 12, "depth": 6, "heads": 16, "hidden": 2048}
SMALL_SIZES = {"image": 28, "width": 64, "layers": 2, "depth": 2, "heads": 3, "hidden": 48}
OLD_NAMES = {
    r"^encoder\.layers": "encoder.encoder.layer",
    "attention.q_proj": "attention.attention.query",
    "attention.k_proj": "attention.attention.key",
    "attention.v_proj": "attention.attention.value",
    "attention.o_proj": "attention.output.dense",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
}


def build(sizes=SMALL_SIZES, kind="LeWM", actions=10, seed=0, norm=nn.BatchNorm1d, inner=None):
    """No weight or statistic is left at 0 or 1, where a mistake could hide."""
    torch.manual_seed(seed)
    image, width, layers, depth, heads, hidden = sizes.values()
    vit = ViTConfig(
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        intermediate_size=4 * width,
        image_size=image,
        patch_size=14,
    )
    model = {"LeWM": LeWM, "PLDM": PLDM}[kind](
        ViTModel(vit, add_pooling_layer=False),
        module.Predictor(
            num_frames=3,
            depth=depth,
            heads=heads,
            mlp_dim=hidden,
            input_dim=width,
            hidden_dim=inner or width,
            dropout=0.1,
        ),
        module.Embedder(actions, emb_dim=width),
        *(module.MLP(width, hidden, width, norm) for _ in range(2)),
    )
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 2)
        elif tensor.is_floating_point():
            tensor.add_(0.05 * torch.randn_like(tensor))
    return model.eval()


def save(model, folder, old_names=True):
    """As the published repos are laid out."""
    tensors = {}
    for name, tensor in model.state_dict().items():
        for new, old in OLD_NAMES.items() if old_names else ():
            name = re.sub(new, old, name)
        tensors[name] = tensor
    folder.mkdir(exist_ok=True)
    torch.save(tensors, folder / "weights.pt")
    (folder / "config.json").write_text(json.dumps(config_of(model)))
    return folder


def config_of(model):
    kind = type(model)
    return {"_target_": f"{kind.__module__}.{kind.__name__}", "predictor": {"heads": model.predictor.heads}}


def pixels(frames):
    steps = [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    return v2.Compose(steps)(torch.as_tensor(frames).movedim(-1, -3))


@torch.no_grad()
def path(model, frames, past, candidates):
    """The context's latents, then the predictions, from standardised actions."""
    samples = candidates.shape[1]
    seen, past = (one[:, None].expand(-1, samples, *one.shape[1:]) for one in (pixels(frames), past))
    if hasattr(model, "get_cost"):
        return model.rollout({"pixels": seen}, torch.cat([past, candidates], 2))["predicted_emb"]
    return model.rollout({"pixels": seen, "action_history": past}, candidates)["predicted_emb"]
