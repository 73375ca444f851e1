"""The text encoder: a transformer with relative positions (Shaw, Uszkoreit and Vaswani, 2018)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.networks.layers import ChannelNorm, same_conv

_WINDOW = 4  # Tokens to each side that have an embedding of their relative position.
_DROPOUT = 0.1


class Prior(NamedTuple):
    """The text encoder's result: for each token its hidden state, and a Gaussian over the flow's output."""

    hidden: Tensor
    mean: Tensor
    log_std: Tensor
    mask: Tensor


class RelativeAttention(nn.Module):
    """Self-attention whose keys and values also depend on the distance between nearby tokens."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads, self.width = heads, channels // heads
        self.emb_rel_k = nn.Parameter(torch.randn(1, 2 * _WINDOW + 1, self.width) / math.sqrt(self.width))
        self.emb_rel_v = nn.Parameter(torch.randn(1, 2 * _WINDOW + 1, self.width) / math.sqrt(self.width))
        self.conv_q, self.conv_k, self.conv_v, self.conv_o = (nn.Conv1d(channels, channels, 1) for _ in range(4))
        for conv in (self.conv_q, self.conv_k, self.conv_v):
            nn.init.xavier_uniform_(conv.weight)
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, x: Tensor, mask: Tensor, distances: Tensor) -> Tensor:
        """`distances` is one-hot `[query, key, distance]`, and all zero for pairs outside the window."""
        query, key, value = (
            conv(x).reshape(x.shape[0], self.heads, self.width, -1).transpose(2, 3)
            for conv in (self.conv_q, self.conv_k, self.conv_v)
        )
        query = query / math.sqrt(self.width)
        by_distance = query @ self.emb_rel_k.transpose(1, 2)
        scores = query @ key.transpose(2, 3) + (by_distance.unsqueeze(3) @ distances.transpose(1, 2)).squeeze(3)
        weights = self.dropout(scores.masked_fill(mask.unsqueeze(2) == 0, -1e4).softmax(-1))
        mixed = weights @ value + (weights.unsqueeze(3) @ distances).squeeze(3) @ self.emb_rel_v
        output: Tensor = self.conv_o(mixed.transpose(2, 3).flatten(1, 2))
        return output


class FeedForward(nn.Module):
    """Two convolutions with a ReLU between them."""

    def __init__(self, channels: int, hidden: int, size: int) -> None:
        super().__init__()
        self.conv_1 = same_conv(channels, hidden, size)
        self.conv_2 = same_conv(hidden, channels, size)
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        output: Tensor = self.conv_2(self.dropout(functional.relu(self.conv_1(x * mask))) * mask)
        return output * mask


class Transformer(nn.Module):
    """A stack of attention and feed-forward layers, each normalised after its residual sum."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        channels, layers = sizes.hidden_channels, range(sizes.encoder_layers)
        self.attn_layers = nn.ModuleList(RelativeAttention(channels, sizes.heads) for _ in layers)
        self.norm_layers_1 = nn.ModuleList(ChannelNorm(channels) for _ in layers)
        self.ffn_layers = nn.ModuleList(
            FeedForward(channels, sizes.filter_channels, sizes.encoder_kernel_size) for _ in layers
        )
        self.norm_layers_2 = nn.ModuleList(ChannelNorm(channels) for _ in layers)
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        places = torch.arange(x.shape[2], device=x.device)
        window = torch.arange(-_WINDOW, _WINDOW + 1, device=x.device)
        distances = ((places[None, :] - places[:, None])[:, :, None] == window).to(x.dtype)
        x = x * mask
        for attend, first_norm, feed, second_norm in zip(
            self.attn_layers, self.norm_layers_1, self.ffn_layers, self.norm_layers_2, strict=True
        ):
            x = first_norm(x + self.dropout(attend(x, mask, distances)))
            x = second_norm(x + self.dropout(feed(x, mask)))
        return x * mask


class TextEncoder(nn.Module):
    """The network from phoneme ids `[batch, tokens]` and their lengths to the prior."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.latent_channels = sizes.latent_channels
        self.emb = nn.Embedding(sizes.symbols, sizes.hidden_channels)
        nn.init.normal_(self.emb.weight, std=sizes.hidden_channels**-0.5)
        self.encoder = Transformer(sizes)
        self.proj = nn.Conv1d(sizes.hidden_channels, 2 * sizes.latent_channels, 1)

    def forward(self, ids: Tensor, lengths: Tensor, offsets: Tensor | None = None) -> Prior:
        """`offsets` of `[batch, tokens, channels]` are added to the embeddings."""
        x = self.emb(ids) if offsets is None else self.emb(ids) + offsets
        x = x.transpose(1, 2) * math.sqrt(self.emb.embedding_dim)
        mask = (torch.arange(ids.shape[1], device=ids.device) < lengths[:, None, None]).to(x.dtype)
        hidden = self.encoder(x, mask)
        mean, log_std = (self.proj(hidden) * mask).split(self.latent_channels, 1)
        return Prior(hidden, mean, log_std, mask)
