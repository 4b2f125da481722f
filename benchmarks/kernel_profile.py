"""List a CUDA fit's kernels by time, with the share of the card's copy bandwidth that the main ones reach.

    python kernel_profile.py --shapes tall,wide --regimes default,depth10

`least GB` is what a kernel must read and write for its rows, counted from the finished trees. It leaves out histograms,
padding, the unused part of a cache line and nodes that were expanded in vain, so the real traffic is higher. Where the
data fits the card's cache, a share can pass 100%. Copy bandwidth counts bytes read and written. Needs PyTorch.
"""

import argparse
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import race
import workloads

SCORE, LABEL, GRADIENT, HESSIAN, ROW_NUMBER, NODE, BIN = 8, 4, 4, 4, 4, 2, 1  # Bytes.
GRADIENT_KERNELS = {
    "binary": "binary_gradients",
    "regression": "pointwise_gradients",
    "multiclass": "softmax_gradients",
}
COPY_BYTES, N_COPIES = 1 << 30, 20


def read_trees(model_text: str) -> Iterator[dict[str, list[int]]]:
    for text in model_text.split("\nTree=")[1:]:
        lines = re.findall(r"^(left_child|right_child|internal_count|leaf_count)=(.*)", text, re.MULTILINE)
        yield defaultdict(list, {name: [int(word) for word in words.split()] for name, words in lines})


def count_rows(model_text: str, p: dict[str, Any]) -> Counter[str]:
    """Count trees, and rows: routed to children that may split, listed for the smaller of those, or ending a path."""
    counts: Counter[str] = Counter()
    for tree in read_trees(model_text):
        counts["trees"] += 1
        depths = {0: 0}
        for split, children in enumerate(zip(tree["left_child"], tree["right_child"], strict=True)):
            sizes = [tree["internal_count"][child] if child >= 0 else tree["leaf_count"][~child] for child in children]
            depths |= dict.fromkeys(children, depths[split] + 1)
            if depths[split] + 1 == p["max_depth"] or split + 2 == p["num_leaves"]:
                counts["ending"] += sum(sizes)  # The score update takes this last step.
            else:
                counts.update(routed=sum(sizes), listed=min(sizes))
    return counts


def least_bytes(model_text: str, p: dict[str, Any], n_rows: int, n_features: int) -> dict[str, int]:
    rows = count_rows(model_text, p)
    in_roots = rows["trees"] * n_rows
    summed = n_features * BIN + GRADIENT + (0 if p["objective"] == "regression" else HESSIAN)
    return {
        "build_histograms": in_roots * summed + rows["listed"] * (ROW_NUMBER + summed),
        "route_rows": rows["routed"] * (BIN + 2 * NODE) + rows["listed"] * ROW_NUMBER,
        GRADIENT_KERNELS[p["objective"]]: in_roots * (SCORE + GRADIENT + HESSIAN) + in_roots // p["num_class"] * LABEL,
        "count_exponents": in_roots * (GRADIENT + HESSIAN + NODE),
        "add_leaf_values": in_roots * (2 * SCORE + NODE) + rows["ending"] * BIN,
    }


def copy_bandwidth() -> float:
    """Bytes read and written each second by a copy within the device."""
    import torch

    source = torch.ones(COPY_BYTES // 4, dtype=torch.float32, device="cuda")
    target = source.clone()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(N_COPIES):
        target.copy_(source)
    torch.cuda.synchronize()
    return 2 * COPY_BYTES * N_COPIES / (time.perf_counter() - start)


def profile_kernels(work: Callable[[], object]) -> dict[str, list[float]]:
    """Return the seconds of each launch, by kernel. Copies are among them."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    launches = defaultdict(list)
    for event in profile.profiler.kineto_results.events():
        if "CUDA" in str(event.device_type()):
            launches[event.name().removeprefix("map_")].append(event.duration_ns() / 1e9)
    return launches


def print_table(launches: dict[str, list[float]], least: dict[str, int], bandwidth: float, n_lines: int) -> None:
    busy = sum(map(sum, launches.values()))
    print(f"{'kernel':36}{'launches':>9}{'ms':>9}{'of all':>8}{'least GB':>10}{'GB/s':>7}{'of copy':>9}")
    for rank, (name, times) in enumerate(sorted(launches.items(), key=lambda item: -sum(item[1]))):
        seconds = sum(times)
        line = f"{name[:35]:36}{len(times):9}{1e3 * seconds:9.2f}{seconds / busy:8.1%}"
        if n_bytes := least.get(name):
            print(f"{line}{n_bytes / 1e9:10.2f}{n_bytes / seconds / 1e9:7.0f}{n_bytes / seconds / bandwidth:9.0%}")
        elif rank < n_lines:
            print(line)
    print(f"{'all':36}{sum(map(len, launches.values())):9}{1e3 * busy:9.2f}")
    if missing := least.keys() - launches.keys():
        print("never launched:", ", ".join(sorted(missing)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", default="tall")
    parser.add_argument("--regimes", default="default")
    parser.add_argument("--rows", type=int, help="fewer or more rows than the shape's own")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--lines", type=int, default=12, help="kernels to list, beside the main ones")
    args = parser.parse_args()
    build, train, _ = race.lightgbm_steps("emberboost", "cuda")

    def fit(x: np.ndarray, y: np.ndarray, p: dict[str, Any]) -> Any:
        return train(build(x, y, p), p, args.rounds)

    bandwidth = max(copy_bandwidth() for _ in range(3))
    print(f"Copy bandwidth: {bandwidth / 1e9:.0f} GB/s", flush=True)
    for shape in args.shapes.split(","):
        x, y = workloads.make(shape, args.rows)
        for regime in args.regimes.split(","):
            p = workloads.params(shape, regime)
            # This first fit also compiles, and the profiled one grows the same trees.
            least = least_bytes(fit(x, y, p).model_to_string(), p, *x.shape)
            print(f"\n{shape}, {regime}, {args.rounds} rounds", flush=True)
            print_table(profile_kernels(partial(fit, x, y, p)), least, bandwidth, args.lines)


if __name__ == "__main__":
    main()
