"""eDA3 as the paper writes it, from torch's own layers: the oracle for our fast encoder."""

import torch
from torch import nn

from rllib_models import Encoder, Encoding
from rllib_models.networks.tokens import patch_tokens


class TextbookBlock(nn.Module):
    def __init__(self, width, heads, mlp_width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, bias=False, batch_first=True)
        self.out_bias = nn.Parameter(torch.zeros(width))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, mlp_width), nn.GELU(), nn.Linear(mlp_width, width)
        )

    def forward(self, h):
        x = self.norm(h)
        attended, weights = self.attention(x, x, x, average_attn_weights=False)
        h = h + attended + self.out_bias
        return h + self.mlp(h), weights


class Textbook(Encoder):
    """Every token goes through every block. The patches must divide the grid."""

    def __init__(self, shape, patch_size=1, width=64, depth=1, heads=4, mlp_width=256):
        super().__init__()
        self.width, self.tokens = width, patch_tokens(shape, patch_size)
        self.embed = nn.Conv2d(shape[2], width, patch_size, stride=patch_size)
        self.saliency = nn.Parameter(0.02 * torch.randn(1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1 + len(self.tokens), width))
        self.blocks = nn.ModuleList(TextbookBlock(width, heads, mlp_width) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, observations, alpha=1, beta=1):
        patches = self.embed(observations.permute(0, 3, 1, 2)).flatten(2).transpose(1, 2)
        saliency = self.saliency.expand(len(observations), 1, -1)
        h = torch.cat([saliency, alpha * patches], 1) + beta * self.positions
        for block in self.blocks:
            h, weights = block(h)
        return Encoding(self.norm(h)[:, 0], weights[:, :, 0])


def as_textbook(tensors, patch_size, depth):
    """Our encoder's weights or gradients, under the textbook's names and in its shapes."""
    renamed = dict(tensors)
    embedding = renamed.pop("embedder.weight")
    renamed["embed.weight"] = embedding.unflatten(0, (patch_size, patch_size, -1)).permute(
        3, 2, 0, 1
    )
    renamed["embed.bias"] = renamed.pop("embedder.bias")
    for block in (f"blocks.{index}" for index in range(depth)):
        parts = [renamed.pop(f"{block}.{name}.weight") for name in ("query", "key", "value")]
        renamed[f"{block}.attention.in_proj_weight"] = torch.cat(parts)
        renamed[f"{block}.attention.out_proj.weight"] = renamed.pop(f"{block}.out.weight")
        renamed[f"{block}.out_bias"] = renamed.pop(f"{block}.out.bias")
    return renamed
