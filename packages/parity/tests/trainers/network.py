"""The model and the data that the trainers in this folder share. None of them knows of noxship."""

import torch
import torch.nn.functional as F
from torch import nn

VOCABULARY, WIDTH, HEADS, LENGTH = 37, 16, 4, 6  # No number of ranks divides the vocabulary.


class Layer(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        # The keys' bias has no effect, so its gradient is rounding noise.
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden):
        normed = self.norm(hidden)
        q, k, v = (
            project(normed).unflatten(-1, (-1, WIDTH // HEADS)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        hidden = hidden + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return hidden + self.dropout(self.down(F.gelu(self.up(hidden))))


class Network(nn.Module):
    def __init__(self, dropout=0.0, vocabulary=VOCABULARY):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, WIDTH)
        self.layers = nn.Sequential(Layer(dropout), Layer(dropout))
        self.gain = nn.Parameter(torch.rand(WIDTH))
        self.head = nn.Linear(WIDTH, vocabulary, bias=False)

    def forward(self, tokens):
        return self.head(self.layers(self.embedding(tokens)) * self.gain)


def batch(step, samples=8):
    return torch.randint(VOCABULARY, (samples, LENGTH + 1), generator=torch.Generator().manual_seed(step))


def loss(model, text, temperature=1.0):
    return F.cross_entropy((model(text[:, :-1]) / temperature).flatten(0, 1), text[:, 1:].flatten())
