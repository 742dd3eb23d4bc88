"""PyTorch modules that are not sequential, with inputs of category codes and numeric values."""

import numpy as np
from support import import_framework, sample_normal

from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_unscored_context

torch = import_framework("torch")
nn, functional = torch.nn, torch.nn.functional

NUMERIC_VALUES = sample_normal(300, 3).astype(np.float32)
CODES = np.random.default_rng(0).integers([4, 11], size=(300, 2))
INPUTS = [CODES, NUMERIC_VALUES]

_ACTIVATIONS = [
    functional.relu, functional.gelu, functional.mish, functional.silu, torch.tanh,
    functional.leaky_relu,
]  # fmt: skip
_STEP_KINDS = ["dense", "dense", "add", "concat", "layer_norm", "batch_norm", "glu", "slice"]


def randomize_normalization(module, *inputs):
    """Give the normalization layers nontrivial parameters and statistics, and set eval mode."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.LayerNorm):
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.normal_(layer.bias, std=0.3)
    module(*map(torch.tensor, inputs))
    return module.eval()


def assert_runs_compiled(model, X):
    backend = prepare_unscored_context(model, X, Options()).backend
    assert backend.model.network is not None, backend.model.black_box_reason
    assert backend.is_kernel_verified


class RandomGraph(nn.Module):
    """Embeddings and numeric inputs, followed by random steps that may use any earlier value."""

    def __init__(self, seed):
        super().__init__()
        rng, widths = np.random.default_rng(seed), [2 + 5 + 3]
        self.embeddings = nn.ModuleList([nn.Embedding(4, 2), nn.Embedding(11, 5)])
        self.steps, self.layers = [], nn.ModuleList()
        for _ in range(8):
            kind = rng.choice(_STEP_KINDS)
            source = int(rng.integers(len(widths)))
            width, input_width = int(rng.integers(3, 40)), widths[-1]
            layer, output_width = {
                "dense": (nn.Linear(input_width, width), width),
                "add": (nn.Linear(input_width, widths[source]), widths[source]),
                "concat": (nn.Identity(), input_width + widths[source]),
                "layer_norm": (nn.LayerNorm(input_width), input_width),
                "batch_norm": (nn.BatchNorm1d(input_width), input_width),
                "glu": (nn.Linear(input_width, 2 * width), width),
                "slice": (nn.Identity(), max(input_width - 1, 3)),
            }[kind]
            self.steps.append((kind, source, _ACTIVATIONS[rng.integers(len(_ACTIVATIONS))]))
            self.layers.append(layer)
            widths.append(output_width)
        self.output_layer = nn.Linear(widths[-1], int(rng.integers(1, 4)))

    def forward(self, codes, numeric_values):
        return self.run_steps(self.embed_inputs(codes, numeric_values))

    def embed_inputs(self, codes, numeric_values):
        vectors = [embedding(codes[:, index]) for index, embedding in enumerate(self.embeddings)]
        return torch.cat([*vectors, numeric_values], dim=1)

    def run_steps(self, x):
        values = [x]
        for (kind, source, activation), layer in zip(self.steps, self.layers, strict=True):
            x = layer(x)
            if kind == "dense":
                x = activation(x)
            elif kind == "add":
                x = values[source] + x
            elif kind == "concat":
                x = torch.cat([x, values[source]], dim=1)
            elif kind == "glu":
                x = functional.glu(x)
            elif kind == "slice":
                x = x[:, -max(x.shape[1] - 1, 3) :]
            values.append(x)
        return self.output_layer(x)


class TabularModel(nn.Module):
    """The architecture of fastai's tabular model, with batch normalization after each ReLU."""

    def __init__(self):
        super().__init__()
        self.embeddings = nn.ModuleList([nn.Embedding(4, 2), nn.Embedding(11, 5)])
        self.input_norm = nn.BatchNorm1d(3)
        self.layers = nn.Sequential(
            nn.Linear(10, 8, bias=False), nn.ReLU(inplace=True), nn.BatchNorm1d(8), nn.Linear(8, 1)
        )

    def forward(self, x_cat, x_cont=None):
        vectors = [embedding(x_cat[:, index]) for index, embedding in enumerate(self.embeddings)]
        x = torch.cat([*vectors, self.input_norm(x_cont)], 1)
        return 5 * self.layers(x).sigmoid() - 1
