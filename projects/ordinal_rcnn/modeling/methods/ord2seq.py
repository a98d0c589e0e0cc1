"""Ord2Seq: Wang et al., "Ord2Seq: regarding ordinal regression as label sequence prediction",
arXiv 2307.09004."""

import math
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from ...structures.errors import OrdinalRCNNError
from .base import OrdinalMethod, with_spare_row
from .cuts import log_sigmoid
from .registry import register_ordinal_method

_KEY = "MODEL.ORDINAL_HEAD.ORD2SEQ"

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


@register_ordinal_method("ord2seq")
class Ord2Seq(OrdinalMethod):
    """An autoregressive decoder that halves the range of grades at each of S steps.

    The decoder attends to the cells of the region's map and to its feature vector. It runs
    every path in one pass: each of the tree's inner nodes is a token that sees itself and its
    ancestors, which is teacher forcing with a causal mask on each path.

    Args:
        dim: the decoder's width.
        num_layers: its depth.
        num_heads: its attention heads.
        mask_alpha: the factor on the outputs of grades that earlier steps ruled out.
        greedy: put all probability on the leaf that the paper's greedy walk reaches. Otherwise
            each step shares its probability between its halves, in the ratio of their means.
    """

    tokens: Tensor
    visible: Tensor
    path_nodes: Tensor
    together: Tensor
    bits: Tensor

    def __init__(
        self,
        *,
        dim: int = 64,
        num_layers: int = 1,
        num_heads: int = 4,
        mask_alpha: float = 0.3,
        greedy: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if min(dim, num_layers, num_heads) < 1 or dim % num_heads:
            raise OrdinalRCNNError(
                f"{_KEY} has DIM {dim}, NUM_LAYERS {num_layers} and NUM_HEADS {num_heads}. Make "
                "each 1 or more, and DIM a multiple of NUM_HEADS."
            )
        if not 0 <= mask_alpha <= 1:
            raise OrdinalRCNNError(f"{_KEY}.MASK_ALPHA is {mask_alpha}. Make it 0 to 1.")
        self.mask_alpha, self.greedy = mask_alpha, greedy

        paths = grade_paths(self.num_grades)
        steps = range(len(paths[0]))
        levels = [sorted({path[:step] for path in paths}) for step in steps]
        nodes = [node for level in levels for node in level]
        self.level_sizes = [len(level) for level in levels]
        tree = {
            # (nodes,): the start token is 0, and a later one tells its position and its bit.
            "tokens": [2 * len(node) - 1 + node[-1] if node else 0 for node in nodes],
            # (nodes, nodes): whether a node sees another.
            "visible": [[node[: len(other)] == other for other in nodes] for node in nodes],
            # (K, S): the node that decides each step of a grade, and the half that it takes.
            "path_nodes": [[nodes.index(path[:step]) for step in steps] for path in paths],
            "bits": paths,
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

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        keys = cfg.MODEL.ORDINAL_HEAD.ORD2SEQ
        return {
            "dim": keys.DIM,
            "num_layers": keys.NUM_LAYERS,
            "num_heads": keys.NUM_HEADS,
            "mask_alpha": keys.MASK_ALPHA,
            "greedy": keys.get("GREEDY", False),
        }

    def forward(self, features: Tensor, maps: Tensor) -> Tensor:
        """Return (R, nodes, K) logits, which say of each grade that it lies in the next node."""
        region = self.feature_fc(with_spare_row(features))[:, None]
        cells = with_spare_row(maps).flatten(2).transpose(1, 2)
        memory = torch.cat([self.cell_fc(cells) + self.cell_positions, region], dim=1)
        memory = self.memory_norm(memory)
        x = self.token_embedding(self.tokens) + region
        for layer in self.layers:
            x = layer(x, memory, self.visible)
        levels = zip(self.step_fcs, x.split(self.level_sizes, dim=1), strict=True)
        return torch.cat([fc(level) for fc, level in levels], dim=1)[:-1]

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        logits = outputs.gather(1, self.path_nodes[grades, :, None].expand(-1, -1, self.num_grades))
        still_open, targets = self.together[grades, :-1], self.together[grades, 1:]
        plain = F.binary_cross_entropy_with_logits(logits, targets.to(logits), reduction="none")
        # -log(1 - alpha * sigmoid(z)) = softplus(z) - softplus(z + log(1 - alpha))
        shift = math.log1p(-self.mask_alpha) if self.mask_alpha < 1 else -math.inf
        return torch.where(still_open, plain, plain - F.softplus(logits + shift)).mean(2).sum(1)

    def probs(self, outputs: Tensor) -> Tensor:
        padded = with_spare_row(outputs)
        scores = log_sigmoid(padded).exp().clamp(min=1e-30)[:, self.path_nodes]  # (R, K, S, K)
        own_half, whole = self.together[:, 1:].to(outputs), self.together[:, :-1].to(outputs)
        own, other = (
            (scores * half).sum(3) / half.sum(2).clamp(min=1)
            for half in (own_half, whole - own_half)
        )
        if self.greedy:  # a tie goes to the lower half
            shares = ((own > other) | ((own == other) & (self.bits == 0))).to(outputs)
        else:
            shares = own / (own + other)
        return shares.prod(2)[:-1]


class _DecoderLayer(nn.Module):
    """A Transformer decoder layer. PyTorch's own fixes the number of regions when it is traced."""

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
