"""Time permutation importance on a CUDA device, with five repeats for every implementation.

    python -m benchmarks.gpu [--only SUBSTRING] [--profile]

The model and the rows are on the device beforehand, and compilation is not timed.
"""

import argparse
import cProfile
import pstats
import time
from copy import deepcopy
from functools import partial

import numpy as np
import rtdl_revisiting_models as rtdl
import torch
from captum.attr import FeaturePermutation
from torch import nn

import weighin as wi

from .networks import LstmRegressor, make_dataset

REPEAT_COUNT = 5
RUN_COUNT = 3


def build_mlp(feature_count, *hidden_sizes, activation=nn.ReLU):
    layers = []
    for fan_in, fan_out in zip((feature_count, *hidden_sizes), hidden_sizes, strict=False):
        layers += [nn.Linear(fan_in, fan_out), activation()]
    return nn.Sequential(*layers, nn.Linear(hidden_sizes[-1], 1))


def build_resnet():
    return rtdl.ResNet(
        d_in=40, d_out=1, n_blocks=2, d_block=192, d_hidden_multiplier=2, dropout1=0.15, dropout2=0
    )


TRACED_CASES = {
    "MLP (128, 64), 20,000 x 50": (partial(build_mlp, 50, 128, 64), (20_000, 50)),
    "MLP (128, 64), 1,000,000 x 50": (partial(build_mlp, 50, 128, 64), (1_000_000, 50)),
    "MLP (256, 128, 64), 200,000 x 100": (partial(build_mlp, 100, 256, 128, 64), (200_000, 100)),
    "MLP (1024, 1024, 512), 100,000 x 50": (partial(build_mlp, 50, 1024, 1024, 512), (100_000, 50)),
    "rtdl ResNet, 200,000 x 40": (build_resnet, (200_000, 40)),
}
BLACK_BOX_CASES = {
    "LSTM, 50,000 x 24 x 12": (partial(LstmRegressor, 12), (50_000, 24, 12)),
    "A black-box MLP, 1,000,000 x 50": (
        partial(build_mlp, 50, 128, 64, activation=nn.ReLU6),
        (1_000_000, 50),
    ),
}


def create_case(build_module, shape):
    torch.manual_seed(0)
    X, y = (torch.from_numpy(a).cuda() for a in make_dataset(shape[0], np.prod(shape[1:])))
    X = X.reshape(shape).flip(1) if len(shape) == 3 else X  # the last step is informative
    module = build_module().cuda()
    optimizer = torch.optim.Adam(module.parameters(), 1e-3)
    for rows in torch.randint(len(y), (300, 256), device="cuda"):
        optimizer.zero_grad()
        nn.functional.mse_loss(module(X[rows])[:, 0], y[rows]).backward()
        optimizer.step()
    return module.eval(), X, y


@torch.inference_mode()
def run_loop(module, X, y):
    """Permute one column in place at a time, and synchronize only at the end."""
    X, losses = X.clone(), []
    permutations = [torch.randperm(len(X), device=X.device) for _ in range(REPEAT_COUNT)]
    for index in range(X.shape[-1]):
        column = X[..., index].clone()
        for permutation in permutations:
            X[..., index] = column[permutation]
            losses.append(nn.functional.mse_loss(module(X)[:, 0].float(), y))
        X[..., index] = column
    baseline = nn.functional.mse_loss(module(X)[:, 0].float(), y)
    return (torch.stack(losses).view(-1, REPEAT_COUNT).mean(1) - baseline).cpu().numpy()


@torch.no_grad()
def run_captum(module, X, y):
    method = FeaturePermutation(lambda rows: -nn.functional.mse_loss(module(rows)[:, 0], y)[None])
    mask = torch.arange(X.shape[-1], device=X.device).expand(1, *X.shape[1:])
    values = torch.stack([method.attribute(X, feature_mask=mask) for _ in range(REPEAT_COUNT)])
    return values.mean(0).reshape(-1, X.shape[-1])[0].cpu().numpy()


def time_warm_call(function):
    values, durations = function(), []
    for _ in range(RUN_COUNT):
        start_time = time.perf_counter()
        function()  # returns values on the host, so the device has finished
        durations.append(time.perf_counter() - start_time)
    return min(durations), values


def benchmark_case(name, build_module, shape, should_profile):
    module, X, y = create_case(build_module, shape)
    run_weighin = partial(wi.permutation, module, X, y, n_repeats=REPEAT_COUNT)
    seconds, result = time_warm_call(run_weighin)
    loop_seconds, loop_values = time_warm_call(partial(run_loop, module, X, y))
    difference = np.abs(result.values - loop_values).max() / result.values.max()
    row = f"| {name} | {seconds:.3g} s | {loop_seconds:.3g} s | {loop_seconds / seconds:.2f}x |"
    if should_profile:
        print(row, f"{difference:.1%}")
        return profile_call(run_weighin)
    torch.compiler.reset()
    compiled = torch.compile(deepcopy(module).half(), dynamic=False)
    peers = partial(run_loop, compiled, X.half(), y), partial(run_captum, module, X, y)
    half_seconds, captum_seconds = (time_warm_call(peer)[0] for peer in peers)
    speedups = loop_seconds / seconds, min(loop_seconds, half_seconds, captum_seconds) / seconds
    peer_cells = f"{half_seconds:.3g} s | {captum_seconds:.3g} s | {speedups[1]:.2f}x"
    print(f"{row} {peer_cells} | {difference:.1%} |", flush=True)
    return speedups


def profile_call(function):
    with cProfile.Profile() as host_profile:
        function()
    pstats.Stats(host_profile).strip_dirs().sort_stats("cumtime").print_stats(90)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function()
    for event in sorted(profile.key_averages(), key=lambda event: -event.device_time_total)[:14]:
        print(f"{event.device_time_total / 1000:8.2f} ms {event.count:5} {event.key[:130]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run only the cases whose name contains this")
    parser.add_argument("--profile", action="store_true", help="profile instead of timing peers")
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}\n")
    print(
        "| Case | weighin | float32 loop | Speedup | Compiled float16 loop | Captum "
        "| Speedup over the fastest | Largest difference |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    speedups = {
        name: benchmark_case(name, *case, arguments.profile)
        for name, case in (TRACED_CASES | BLACK_BOX_CASES).items()
        if arguments.only in name
    }
    if traced := [speedups[name] for name in TRACED_CASES if speedups.get(name)]:
        over_loop, over_fastest = np.exp(np.log(traced).mean(axis=0))
        print(f"\nTraced: {over_loop:.1f}x the loop, and {over_fastest:.1f}x the fastest peer.")


if __name__ == "__main__":
    main()
