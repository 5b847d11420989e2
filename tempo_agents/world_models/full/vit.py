"""LeWM's image encoder: a pre-norm vision transformer, under the tensor names of the published weights."""

import torch
from torch import Tensor, nn

HEAD_WIDTH, MLP_RATIO, NORM_EPSILON, FIRST_STD = 64, 4, 1e-12, 0.02
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _named(**parts: nn.Module) -> nn.Module:
    return nn.ModuleDict(parts)


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        projections = _named(**{name: nn.Linear(width, width) for name in ("query", "key", "value")})
        self.attention = _named(attention=projections, output=_named(dense=nn.Linear(width, width)))
        self.intermediate = _named(dense=nn.Linear(width, MLP_RATIO * width))
        self.output = _named(dense=nn.Linear(MLP_RATIO * width, width))
        self.layernorm_before = nn.LayerNorm(width, NORM_EPSILON)
        self.layernorm_after = nn.LayerNorm(width, NORM_EPSILON)

    def forward(self, tokens: Tensor, wanted: int | None = None) -> Tensor:
        """The new values of the first `wanted` tokens, by default of all."""
        part, normed = self.get_submodule, self.layernorm_before(tokens)
        query, key, value = (
            part(f"attention.attention.{name}")(source).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for name, source in (("query", normed[:, :wanted]), ("key", normed), ("value", normed))
        )
        mixed = nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens[:, :wanted] + part("attention.output.dense")(mixed)
        hidden = nn.functional.gelu(part("intermediate.dense")(self.layernorm_after(tokens)))
        return tokens + part("output.dense")(hidden)


class Embeddings(nn.Module):
    def __init__(self, image_size: int, patch_size: int, width: int) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.empty(1, 1, width))
        self.position_embeddings = nn.Parameter(torch.empty(1, 1 + (image_size // patch_size) ** 2, width))
        self.patch_embeddings = _named(projection=nn.Conv2d(3, width, patch_size, stride=patch_size))

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.get_submodule("patch_embeddings.projection")(pixels).flatten(2).transpose(1, 2)
        return torch.cat([self.cls_token.expand(len(pixels), -1, -1), patches], 1) + self.position_embeddings


class VisionTransformer(nn.Module):
    def __init__(self, image_size: int, patch_size: int, width: int, depth: int) -> None:
        super().__init__()
        self.embeddings = Embeddings(image_size, patch_size, width)
        self.encoder = _named(layer=nn.ModuleList(Layer(width) for _ in range(depth)))
        self.layernorm = nn.LayerNorm(width, NORM_EPSILON)
        for name, tensor in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(tensor)
            elif "layernorm" not in name:
                nn.init.normal_(tensor, std=FIRST_STD)

    def forward(self, pixels: Tensor) -> Tensor:
        """`(N, 3, H, W)` normalised pixels to `(N, width)` class tokens."""
        *layers, last = self.get_submodule("encoder.layer").children()
        tokens = self.embeddings(pixels)
        for layer in layers:
            tokens = layer(tokens)
        return self.layernorm(last(tokens, wanted=1)[:, 0])


def imagenet_pixels(frames: Tensor) -> Tensor:
    """`(..., H, W, 3)` uint8 frames to the normalised `(..., 3, H, W)` floats that LeWM reads."""
    pixels = frames / 255
    return ((pixels - pixels.new_tensor(IMAGENET_MEAN)) / pixels.new_tensor(IMAGENET_STD)).movedim(-1, -3)
