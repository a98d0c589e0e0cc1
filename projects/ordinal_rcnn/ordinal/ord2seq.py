"""Ord2Seq: Wang et al., "Ord2Seq: regarding ordinal regression as label sequence prediction",
arXiv 2307.09004."""

import math
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..structures.errors import OrdinalRCNNError
from .base import OrdinalMethod, with_spare_row
from .cuts import log_sigmoid

Bits = tuple[int, ...]


def grade_paths(num_grades: int) -> list[Bits]:
    """Return each grade's path through the dichotomic tree; 0 is the lower half and 1 the upper.

    The lower half of an odd range takes the extra grade. A range of one grade is therefore
    carried down to the left, and every path has ceil(log2 K) steps.
    """

    def split(size: int, steps: int) -> list[Bits]:
        if not steps:
            return [()] * size
        halves = (size + 1) // 2, size // 2
        return [(bit, *rest) for bit in (0, 1) for rest in split(halves[bit], steps - 1)]

    return split(num_grades, (num_grades - 1).bit_length())


class Ord2SeqHead(OrdinalMethod):
    """An autoregressive decoder that halves the range of grades at each of S steps.

    The decoder attends to the cells of the region's map and to its feature vector. It runs
    every path in one pass: each of the tree's inner nodes is a token that sees itself and its
    ancestors, which is teacher forcing with a causal mask on each path.

    Args:
        dim: the decoder's width.
        num_layers: its depth.
        num_heads: its attention heads.
        mask_alpha: the factor on the outputs of grades that earlier steps ruled out.
    """

    tokens: Tensor
    visible: Tensor
    path_nodes: Tensor
    together: Tensor

    def __init__(
        self,
        *,
        dim: int = 64,
        num_layers: int = 1,
        num_heads: int = 4,
        mask_alpha: float = 0.3,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if min(dim, num_layers, num_heads) < 1 or dim % num_heads:
            raise OrdinalRCNNError(
                f"dim is {dim}, num_layers {num_layers} and num_heads {num_heads}. Make each 1 or "
                "more, and dim a multiple of num_heads."
            )
        if not 0 <= mask_alpha <= 1:
            raise OrdinalRCNNError(f"mask_alpha is {mask_alpha}. Make it 0 to 1.")
        self.mask_alpha = mask_alpha

        paths = grade_paths(self.num_grades)
        steps = range(len(paths[0]))
        nodes_by_step = [sorted({path[:step] for path in paths}) for step in steps]
        nodes = list(chain.from_iterable(nodes_by_step))
        self.nodes_per_step = [len(step_nodes) for step_nodes in nodes_by_step]
        tree = {
            # (nodes,): the start token is 0, and a later one encodes its position and its bit.
            "tokens": [2 * len(node) - 1 + node[-1] if node else 0 for node in nodes],
            # (nodes, nodes): the self-attention mask.
            "visible": [[node[: len(other)] == other for other in nodes] for node in nodes],
            # (K, S): the node that decides each step of a grade.
            "path_nodes": [[nodes.index(path[:step]) for step in steps] for path in paths],
            # (K, S + 1, K): whether two grades lie under one node after so many steps.
            "together": [
                [
                    [path[:taken] == other[:taken] for other in paths]
                    for taken in range(len(path) + 1)
                ]
                for path in paths
            ],
        }
        for name, values in tree.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

        channels, height, width = self.map_shape
        self.cell_fc = nn.Linear(channels, dim)
        self.cell_positions = nn.Parameter(0.1 * torch.randn(height * width, dim))
        self.feature_fc = nn.Linear(self.in_features, dim)
        self.memory_norm = nn.LayerNorm(dim)
        self.token_embedding = nn.Embedding(2 * len(steps) - 1, dim)
        nn.init.normal_(self.token_embedding.weight, std=0.1)
        self.layers = nn.ModuleList(_DecoderLayer(dim, num_heads) for _ in range(num_layers))
        self.step_fcs = nn.ModuleList(nn.Linear(dim, self.num_grades) for _ in steps)

    def forward(self, features: Tensor, maps: Tensor) -> Tensor:
        """Return (N, nodes, K) logits, for whether each grade lies in the node's chosen half."""
        region = self.feature_fc(with_spare_row(features))[:, None]
        cells = with_spare_row(maps).flatten(2).transpose(1, 2)
        memory = torch.cat([self.cell_fc(cells) + self.cell_positions, region], dim=1)
        memory = self.memory_norm(memory)
        x = self.token_embedding(self.tokens) + region
        for layer in self.layers:
            x = layer(x, memory, self.visible)
        steps = zip(self.step_fcs, x.split(self.nodes_per_step, dim=1), strict=True)
        return torch.cat([fc(nodes) for fc, nodes in steps], dim=1)[:-1]

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        logits = outputs.gather(1, self.path_nodes[grades, :, None].expand(-1, -1, self.num_grades))
        still_open, targets = self.together[grades, :-1], self.together[grades, 1:]
        plain = F.binary_cross_entropy_with_logits(logits, targets.to(logits), reduction="none")
        # -log(1 - alpha * sigmoid(z)) = softplus(z) - softplus(z + log(1 - alpha))
        shift = math.log1p(-self.mask_alpha) if self.mask_alpha < 1 else -math.inf
        return torch.where(still_open, plain, plain - F.softplus(logits + shift)).mean(2).sum(1)

    def probs(self, outputs: Tensor) -> Tensor:
        """Split each node's probability between its halves, in the ratio of their mean scores.

        This extends the paper, which walks the tree greedily and defines no distribution.
        """
        padded = with_spare_row(outputs)
        scores = log_sigmoid(padded).exp().clamp(min=1e-30)[:, self.path_nodes]  # (N, K, S, K)
        own_half, whole = self.together[:, 1:].to(outputs), self.together[:, :-1].to(outputs)
        own, other = (
            (scores * half).sum(3) / half.sum(2).clamp(min=1)
            for half in (own_half, whole - own_half)
        )
        return (own / (own + other)).prod(2)[:-1]


class _DecoderLayer(nn.Module):
    """A Transformer decoder layer. PyTorch's own fixes the batch size when it is traced."""

    def __init__(self, dim: int, num_heads: int) -> None:
        super().__init__()
        self.self_attention = _Attention(dim, num_heads)
        self.cross_attention = _Attention(dim, num_heads)
        self.mlp = nn.Sequential(nn.Linear(dim, 4 * dim), nn.ReLU(), nn.Linear(4 * dim, dim))
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(3))

    def forward(self, x: Tensor, memory: Tensor, visible: Tensor) -> Tensor:
        x = self.norms[0](x + self.self_attention(x, x, visible))
        x = self.norms[1](x + self.cross_attention(x, memory))
        return self.norms[2](x + self.mlp(x))


class _Attention(nn.Module):
    def __init__(self, dim: int, num_heads: int) -> None:
        super().__init__()
        self.heads = num_heads, dim // num_heads
        self.query, self.key, self.value, self.output = (nn.Linear(dim, dim) for _ in range(4))

    def forward(self, x: Tensor, memory: Tensor, visible: Tensor | None = None) -> Tensor:
        query, key, value = (
            part.reshape(part.shape[0], -1, *self.heads).transpose(1, 2)
            for part in (self.query(x), self.key(memory), self.value(memory))
        )
        mixed = F.scaled_dot_product_attention(query, key, value, visible)
        return self.output(mixed.transpose(1, 2).flatten(2))
