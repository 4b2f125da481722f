"""Damaged input ends in a result or an InputError. For a long run: python test_fuzz.py PARSER SECONDS [FIRST_SEED]."""

import gzip
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

import pytest

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.cli.config import read_settings
from emberboost.data import Schema, read_table, read_targets, read_training_table
from emberboost.data.files import open_file, read_data_file
from emberboost.data.files.libsvm import LibsvmFile
from emberboost.params import Params, resolve_params

TABLE = b"""y,city,amount,day,at
1,Bern,"1,234.5",31/01/2024,2024-01-31T05:30:00+01:00
0,"Paris, ""TX",(2.5),1 Feb 2024,2024-02-01 12:00 AM
1,Bern,NA,,1999-12-04
0,Z\xc3\xbcrich,7%,5.12.1999,
"""
SCHEMA = Schema(("city", "amount", "day"), (0,), ("category", "number", "datetime"), (("Bern", 2), None, None))
TOKENS = [
    *(bytes([byte]) for byte in b"\n\r\t ,;|:\"'#=-+.()[]{}%\0\xff\x1a\xa0/e"),
    *(b"9" * size for size in (3, 10, 20, 400, 5000)),
    *b"nan inf 1e999 -1 0 qid: Total ``` sep=; null true 25:61 days PAR1".split(),
    *map(str.encode, ["\ufeff", "\u0663", "\u00b2", "\u0131nf", "\u2028", "\xa0"]),
]


def use_table(table):
    rows = min(table.n_rows, max(1, 10**6 // table.n_features))
    assert table.block(0, rows).shape == (rows, table.n_features)


def delimited(path):
    try:
        use_table(read_table(path, SCHEMA))
    except InputError:
        pass
    source = open_file(path, *[(None,), (True,), (False,), (None, ["y"])][path.stat().st_size % 4])
    use_table(source.table if isinstance(source, LibsvmFile) else read_training_table(source)[0])


def libsvm(path):
    file = read_data_file(path, Params())
    read_targets(file.data.n_rows, file.label, group=file.group)
    use_table(file.data if hasattr(file.data, "block") else read_training_table(file.data)[0])


def side_files(path):
    data = path.with_name("rows")
    data.write_text("1 0:1\n0 0:2\n1 0:3\n")
    side = path.rename(data.with_suffix([".weight", ".query", ".init", ".position"][path.stat().st_size % 4]))
    try:
        file = read_data_file(data, Params())
        read_targets(3, file.label, file.weight, file.init_score, file.group, file.position)
    finally:
        side.unlink()


def config(path):
    resolve_params(read_settings([f"config={path}", "verbosity=-1"]), warn=False)


def schema(path):
    read = Schema.from_json(path.read_bytes())
    assert Schema.from_json(read.to_json()) == read
    use_table(read_table({"city": ["Bern", None], "amount": [1, 2], "day": [None, None]}, read))


SAMPLES = {
    delimited: [TABLE, b"Title;;\n\ny;x;t\n1;1,5;12:30\n0;2.000,5;1:02 pm\n1;3 kg;2 days\n", b"1\t2\n3\t4\n5\t6\n"],
    libsvm: [b"1 qid:1 0:1.5 3:-2e3 # note\n0 qid:1 2:nan\n2 qid:2\n", b"0:1 1:2\n4:1\n", b"1 0:1\n0 1:1 7:2\n"],
    side_files: [b"1\n1\n1\n", b"0.5\t1\n2\t3\n4\t5\n", b"2\r\n1\r\n"],
    config: [b"# note\ntask = train\nnum_leaves = 31 # more\nmetric = 'l2,l1'\neval_at = 1,3\neta=.1\nheader=true\n"],
    schema: [SCHEMA.to_json().encode()],
}


def mutate(rng, sample):
    content = bytearray(sample)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        at = rng.randint(0, len(content))
        end = at + rng.choice([0, 0, 1, 1, 3, 10, 1000])
        token = rng.choice(TOKENS)
        other = rng.randint(0, len(content))
        copied = content[other : other + rng.randint(1, 40)] * rng.choice([1, 1, 2, 300])
        content[at:end] = rng.choice([token, token, token, b"", rng.randbytes(1), copied])
    if rng.random() < 0.05:
        packed = rng.choice([gzip.compress(content, mtime=0), content.decode("latin-1").encode("utf-16")])
        return mutate(rng, packed) if rng.random() < 0.5 else packed
    return bytes(content)


def is_accepted(parser, seed, folder):
    rng = random.Random(seed)
    (folder / "case").write_bytes(mutate(rng, rng.choice(SAMPLES[parser])))
    try:
        parser(folder / "case")
    except InputError:
        return False
    return True


@pytest.mark.parametrize("parser", SAMPLES)
def test_damaged_input_gives_a_result_or_a_clean_error(parser, tmp_path):
    assert {is_accepted(parser, seed, tmp_path) for seed in range(300)} == {True, False}


def fuzz(name, seconds, first_seed=0):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    log.set_verbosity(-1)
    parser = next(parser for parser in SAMPLES if parser.__name__ == name)
    deadline, seed, failures, slowest = time.monotonic() + seconds, first_seed, {}, 0.0
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < deadline:
            start = time.process_time()
            try:
                is_accepted(parser, seed, Path(folder))
            except Exception as error:  # noqa: BLE001 - any other error is the finding
                place = traceback.extract_tb(error.__traceback__)[-1][:2]
                failures.setdefault(tuple(place), f"seed {seed}: {traceback.format_exc(-3)}")
            slowest, seed = max(slowest, time.process_time() - start), seed + 1
    print(*failures.values(), sep="\n")
    print(f"{name}: {seed - first_seed} cases, {len(failures)} faults, slowest {slowest:.2f} s of CPU")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(fuzz(sys.argv[1], *map(int, sys.argv[2:])))
