"""Train on accuracy.py's tables on the CPU and on a device, and check that the trees are equal bit for bit.

Usage: same_trees.py DATA_DIR [--device cuda]
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path

import accuracy
import emberboost


def trees_digest(entry: accuracy.Entry, data_dir: Path, device: str) -> str:
    train, _ = accuracy.load(data_dir / entry["file"])
    group = accuracy.group_sizes(train) if "query" in train else None
    data = emberboost.Dataset(accuracy.features(train), label=train["target"].to_numpy(), group=group)
    text = emberboost.train(
        {**entry["params"], "device_type": device}, data, entry["num_boost_round"]
    ).model_to_string()
    return hashlib.sha256(text[text.index("Tree=0") : text.index("end of trees")].encode()).hexdigest()[:16]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="folder that holds manifest.json")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    entries = json.loads((args.data_dir / "manifest.json").read_text(encoding="utf-8"))["datasets"]
    n_equal = 0
    for entry in entries:
        on_cpu, on_device = (trees_digest(entry, args.data_dir, device) for device in ("cpu", args.device))
        n_equal += on_cpu == on_device
        print(
            f"{entry['name']:<20}{on_cpu}  {on_device}  {'equal' if on_cpu == on_device else 'DIFFERENT'}", flush=True
        )
    print(f"{n_equal} of {len(entries)} equal")
    return int(n_equal < len(entries))


if __name__ == "__main__":
    sys.exit(main())
