"""The full-size predictor's rollout, rearranged to do 0.6 of the arithmetic for the same result.

- An action's AdaLN terms are worked out once, not once for each window that it is in.
- Tokens of the real past are worked out once for all candidates.
- Softmax ignores a shift, so keys and values are taken relative to a window's first token. That token then
  needs no query, key or value, only the product of the value and output matrices.
- The last layer works out the last token alone, and its query meets the key matrix instead of the keys.

Tokens are rows of one matrix, in time order: B rows for a past step, and B * S for a later one.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from tempo_agents.world_models.full.dense import Dense

CPU_HIDDEN_UNITS = 512  # at a time, so that they stay in the cache


class FoldedLayer:
    def __init__(self, block: Any) -> None:
        attention, (self.mlp_norm, widen, _, _, narrow, _) = block.attn, block.mlp.net
        self.norm, self.heads, adaln = attention.norm, attention.heads, block.adaLN_modulation[1]
        query, key, value = attention.to_qkv.weight.chunk(3)
        # There is no output matrix where one head is as wide as a token.
        out, bias = list(attention.to_out.parameters()) or (torch.eye(len(query)).to(query), None)
        self.query, self.key, self.value = Dense(query * attention.scale), Dense(key), Dense(value)
        self.out, self.out_alone = Dense(out, bias), Dense(out)
        self.value_out = Dense(torch.mm(out, value, out=out.new_empty(0)), bias)  # out= keeps autocast away
        width = CPU_HIDDEN_UNITS if widen.weight.is_cpu else len(widen.weight)
        slices = zip(
            widen.weight.split(width), widen.bias.split(width), narrow.weight.split(width, 1), strict=True
        )
        self.mlp = [(Dense(up, bias, gelu=True), Dense(down.contiguous())) for up, bias, down in slices]
        self.mlp_bias = narrow.bias
        biases = adaln.bias.view(6, -1).clone()
        biases[1::3] += 1  # a scale is 1 + its term
        self.terms = Dense(adaln.weight, biases.flatten())

    def __call__(self, x: Tensor, terms: Tensor, sizes: Sequence[int], batch: int, last: bool) -> Tensor:
        """`terms` are each row's AdaLN terms, and `sizes` the rows of each step in the window."""
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = terms.chunk(6, -1)
        normed = self.norm(_modulated(x, shift, scale))
        steps = [rows.unflatten(0, (batch, -1)) for rows in normed.split(list(sizes))]
        kept = slice(len(x) - sizes[-1] if last else 0, None)
        attended = self._attend_last(steps) if last and len(steps) > 1 else self._attend(normed, steps)
        x = x[kept].addcmul_(gate[kept], attended)
        normed, change = self.mlp_norm(_modulated(x, mlp_shift[kept], mlp_scale[kept])), self.mlp_bias
        for widen, narrow in self.mlp:
            change = narrow(widen(normed)).add_(change)
        return x.addcmul_(mlp_gate[kept], change)

    def _attend(self, normed: Tensor, steps: list[Tensor]) -> Tensor:
        first, *later = steps
        carried = self.value_out(first)
        results = [carried]
        if later:
            sizes = [step.shape[0] * step.shape[1] for step in later]

            def by_step(rows: Tensor, *shape: int) -> list[Tensor]:
                return [one.view(len(first), len(one) // len(first), *shape) for one in rows.split(sizes)]

            relative = torch.cat([(step - first).flatten(0, 1) for step in later])
            queries = self.query(normed[-sum(sizes) :])
            keys, values = (by_step(project(relative), self.heads, -1) for project in (self.key, self.value))
            for index, query in enumerate(by_step(queries, self.heads, -1)):
                scores = [torch.linalg.vecdot(query, key) for key in keys[: index + 1]]
                weights = torch.stack([torch.zeros_like(scores[0]), *scores]).softmax(0)[1:, ..., None]
                torch.mul(weights[0], values[0], out=query)  # the query's memory takes the mixed values
                for weight, value in zip(weights[1:], values[1:], strict=False):
                    query.addcmul_(weight, value)
            results += [rows.add_(carried) for rows in by_step(self.out_alone(queries), -1)]
        return torch.cat([rows.flatten(0, 1) for rows in results])

    def _attend_last(self, steps: list[Tensor]) -> Tensor:
        tokens = torch.stack(torch.broadcast_tensors(*steps), 2).flatten(0, 1)  # (N, T, D)
        key, value = (one.weight.unflatten(0, (self.heads, -1)) for one in (self.key, self.value))
        queries = self.query(tokens[:, -1]).unflatten(1, (self.heads, -1)).transpose(0, 1)
        probes = (queries @ key).transpose(0, 1)  # (N, heads, D)
        mixed = (tokens @ probes.mT).softmax(1).mT @ tokens
        return self.out((mixed.transpose(0, 1) @ value.mT).transpose(0, 1).flatten(1))


def _modulated(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return layer_norm(x, x.shape[-1:], eps=1e-6).mul_(scale).add_(shift)


class FoldedPredictor:
    """Keeps the folded matrices until the predictor's weights change or move."""

    def __init__(self) -> None:
        self._layers: list[FoldedLayer] = []
        self._made_from: list[tuple[int, int]] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return FoldedPredictor, ()  # packed weights cannot be copied

    def rollout(
        self, predictor: Any, project: nn.Module, latents: Tensor, actions: Tensor, samples: int
    ) -> Tensor:
        """`(B, C, D)` latents, and a row of `actions` for each token, to the `(B, S, H, D)` path."""
        (batch, seen, _), transformer = latents.shape, predictor.transformer
        layers, conditions = self._current(transformer), silu(transformer.cond_proj(actions))
        terms = [layer.terms(conditions) for layer in layers]
        path = [*latents[:, :-1].unbind(1), latents[:, -1].repeat_interleave(samples, 0)]
        while (end := sum(map(len, path))) <= len(actions):
            window = path[-predictor.num_frames :]
            sizes = [len(rows) for rows in window]
            placed = [rows + place for rows, place in zip(window, predictor.pos_embedding[0], strict=False)]
            x = transformer.input_proj(torch.cat(placed))
            for layer, own in zip(layers, terms, strict=True):
                x = layer(x, own[end - sum(sizes) : end], sizes, batch, layer is layers[-1])
            path.append(project(transformer.output_proj(transformer.norm(x))))
        return torch.stack(path[seen:], 1).unflatten(0, (batch, samples))

    def _current(self, transformer: Any) -> list[FoldedLayer]:
        weights = transformer.parameters()
        state = [(one.data_ptr(), 0 if one.is_inference() else one._version) for one in weights]
        if state != self._made_from:
            self._layers, self._made_from = [FoldedLayer(block) for block in transformer.layers], state
        return self._layers
