"""Time permutation importance on modern tabular architectures, against loops in three runtimes."""

import io
from functools import partial

import numpy as np
import onnxruntime
import rtdl_revisiting_models as rtdl
import torch
from torch import nn

from .equal_error import compare_permutation, print_table_header
from .networks import LstmRegressor, make_dataset, train_module
from .peers import create_loop_peers
from .permutation import run_permutation

ROW_COUNT = 10_000
BATCH_SIZES = (500, 2000, 10_000)
CARDINALITIES = (3, 5, 8, 12, 20, 40, 100, 500)


class EmbeddingNetwork(nn.Module):
    """The fastai default: its embedding sizes, and batch normalization after each ReLU."""

    def __init__(self):
        super().__init__()
        sizes = [round(1.6 * cardinality**0.56) for cardinality in CARDINALITIES]
        self.embeddings = nn.ModuleList(map(nn.Embedding, CARDINALITIES, sizes, strict=True))
        self.norm = nn.BatchNorm1d(8)
        self.layers = nn.Sequential(
            *(nn.Linear(sum(sizes) + 8, 200, bias=False), nn.ReLU(), nn.BatchNorm1d(200)),
            *(nn.Linear(200, 100, bias=False), nn.ReLU(), nn.BatchNorm1d(100)),
            nn.Linear(100, 1),
        )

    def forward(self, category_codes, numeric_values):
        vectors = [embed(category_codes[:, index]) for index, embed in enumerate(self.embeddings)]
        return self.layers(torch.cat([*vectors, self.norm(numeric_values)], 1))


class NumericTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        options = rtdl.FTTransformer.get_default_kwargs(1) | {"d_block": 32}
        self.transformer = rtdl.FTTransformer(
            n_cont_features=8, cat_cardinalities=[], d_out=1, **options
        )

    def forward(self, numeric_values):
        return self.transformer(numeric_values, None)


def build_layer_norm_network():
    return nn.Sequential(
        *(nn.Linear(24, 128), nn.LayerNorm(128), nn.ReLU()),
        *(nn.Linear(128, 64), nn.LayerNorm(64), nn.ReLU()),
        nn.Linear(64, 1),
    )


def build_resnet():
    return rtdl.ResNet(
        d_in=24, d_out=1, n_blocks=2, d_block=96, d_hidden_multiplier=2, dropout1=0.15, dropout2=0
    )


def make_numeric_inputs(feature_count, row_count, seed):
    X, y = make_dataset(row_count, feature_count, seed=seed)
    return [X], y


def make_mixed_inputs(row_count, seed):
    X, y = make_dataset(row_count, 8, seed=seed)
    codes = np.random.default_rng(seed + 9).integers(CARDINALITIES, size=(row_count, 8))
    return [codes, X], y + np.sin(codes[:, :4]).sum(axis=1).astype(np.float32) / 2


def run_permutation_loop(predict, inputs, y, batch_size, repeat_count):
    """Permute one column in place at a time, and restore it."""
    inputs, rng = [array.copy() for array in inputs], np.random.default_rng()

    def evaluate_loss():
        batches = (slice(start, start + batch_size) for start in range(0, ROW_COUNT, batch_size))
        outputs = [predict(*(array[rows] for array in inputs)) for rows in batches]
        return np.mean((np.concatenate(outputs)[:, 0] - y) ** 2)

    permutations, mean_losses = [rng.permutation(ROW_COUNT) for _ in range(repeat_count)], []
    for column in (column for array in inputs for column in array.T):
        original, losses = column.copy(), []
        for permutation in permutations:
            column[:] = original[permutation]
            losses.append(evaluate_loss())
        column[:] = original
        mean_losses.append(np.mean(losses))
    return np.array(mean_losses) - evaluate_loss()


def create_torch_predictor(module):
    return torch.inference_mode()(lambda *inputs: module(*map(torch.from_numpy, inputs)).numpy())


def create_onnx_predictor(module, inputs):
    names, buffer = [f"input{index}" for index in range(len(inputs))], io.BytesIO()
    example = tuple(map(torch.from_numpy, inputs))
    torch.onnx.export(module, example, buffer, input_names=names, dynamo=False)
    session = onnxruntime.InferenceSession(buffer.getvalue())
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


def benchmark_architecture(name, build_module, make_inputs):
    torch.manual_seed(0)
    torch.compiler.reset()
    module = train_module(build_module(), *make_inputs(20_000, 1))
    inputs, y = make_inputs(ROW_COUNT, 0)
    compiled_module, peers = torch.compile(module, dynamic=False), {}
    for batch_size in BATCH_SIZES:
        example = [array[:batch_size] for array in inputs]
        predictors = {
            "PyTorch loop": create_torch_predictor(module),
            "torch.compile": create_torch_predictor(compiled_module),
            "ONNX Runtime": create_onnx_predictor(module, example),
        }
        for runtime, predict in predictors.items():
            predict(*example)  # excludes compilation from the timing
            label = f"{runtime}, batch {batch_size}"
            peers[label] = partial(run_permutation_loop, predict, inputs, y, batch_size)
    X = inputs if len(inputs) > 1 else inputs[0]

    def create_peers(repeat_count):
        return {label: partial(run_peer, repeat_count) for label, run_peer in peers.items()}

    compare_permutation(name, partial(run_permutation, module, X, y), create_peers)


def benchmark_lstm(name):
    torch.manual_seed(0)
    X, y = make_dataset(5000, 24 * 8)
    X = X.reshape(-1, 24, 8)[:, ::-1].copy()
    module = train_module(LstmRegressor(), X, y, step_count=300)
    create_peers = partial(create_loop_peers, module, X, y, 0, batch_sizes=(256, 1024, 5000))
    compare_permutation(name, partial(run_permutation, module, X, y), create_peers)


CASES = {
    "8 embeddings and 8 numeric features, (200, 100), batch norm": (
        EmbeddingNetwork,
        make_mixed_inputs,
    ),
    "24 features, (128, 64), LayerNorm": (
        build_layer_norm_network,
        partial(make_numeric_inputs, 24),
    ),
    "24 features, rtdl ResNet, 2 blocks of (96, 192)": (
        build_resnet,
        partial(make_numeric_inputs, 24),
    ),
    "8 features, FT-Transformer of width 32, a black box": (
        NumericTransformer,
        partial(make_numeric_inputs, 8),
    ),
}


def run_benchmarks(arguments):
    print_table_header()
    for name, case in CASES.items():
        if arguments.only in name:
            benchmark_architecture(name, *case)
    if arguments.only in (name := "LSTM, 5,000 x 24 x 8, a black box"):
        benchmark_lstm(name)
