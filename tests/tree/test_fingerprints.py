"""Over a wide grid of options, the trees are those of the first release: on every device, and on any shards."""

import json
from pathlib import Path

import pytest

from emberboost.tree.scale import as_if_large
from tree.fingerprints import N_CASES, case, digest, fingerprint
from tree_cases import train_on_shards

EXPECTED = json.loads((Path(__file__).parents[1] / "samples" / "fingerprints.json").read_text())


def numbers_for(device):
    """OpenCL runs on the processor in CI, where a fit is slow. Every seventh case still has every policy."""
    return range(0, N_CASES, 7 if device == "opencl" else 1)


def test_the_grid(device, tmp_path):
    assert [n for n in numbers_for(device) if fingerprint(n, tmp_path, device_type=device) != EXPECTED[n]] == []


def test_the_kernels_for_large_tables(gpu_device, tmp_path):
    with as_if_large():
        numbers = numbers_for(gpu_device)[:: 3 if gpu_device == "opencl" else 1]
        assert [n for n in numbers if fingerprint(n, tmp_path, device_type=gpu_device) != EXPECTED[n]] == []


@pytest.mark.parametrize("n_threads", [1, 5])
def test_large_tables_on_any_number_of_threads(n_threads, tmp_path):
    assert [n for n in range(30, N_CASES, 31) if fingerprint(n, tmp_path, num_threads=n_threads) != EXPECTED[n]] == []


def test_two_shards(device, tmp_path):
    for number in numbers_for(device)[:: 1 if device == "cpu" else 2]:
        x, y, data, params = case(number, tmp_path)
        shards = train_on_shards(x, y, data, params | {"device_type": device}, [0, len(y) // 5, len(y)])
        assert [digest(text) for text, _ in shards] == 2 * [EXPECTED[number]], number
