"""Check the source on Windows under wine and on Arm64 under qemu, from x86-64 Linux.

    python tools/check_platforms.py windows arm64 --folder /tmp/platforms

Each platform runs the self-test's fits on its CPU. Their trees, metrics, predictions and SHAP values must have this
machine's bits. Then it runs tests/test_platforms.py. Needs micromamba, and Debian's wine, wine64 and qemu-user.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = "3.12"
N_ROWS = 6000
QUICK_CASES = ("regression", "binary")  # Nearly all of an emulated fit is compiling, and each case adds to that.


@dataclass(frozen=True)
class Platform:
    conda: str
    conda_packages: tuple[str, ...]
    wheel_tags: tuple[str, ...]
    wheels: tuple[str, ...]  # pip reads dependencies' markers as on this machine, and so leaves these out.
    launcher: Callable[[Path], tuple[list[str], dict[str, str]]]  # From its folder to Python's command and variables.


def under_wine(folder: Path) -> tuple[list[str], dict[str, str]]:
    (folder / "python/DLLs/_wmi.pyd").unlink(missing_ok=True)  # wine 8 crashes in it, and Python does without.
    variables = {
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",  # Install no .NET or browser; use Microsoft's C library.
        "WINEPATH": f"Z:{folder}/python/Library/bin",
        "PYTHONPATH": f"Z:{ROOT}/src;Z:{folder}/packages",
    }
    if not (folder / "wine").exists():
        subprocess.run(["wine", "winecfg", "-v", "win10"], env=os.environ | variables, check=True)
    return ["wine", str(folder / "python/python.exe")], variables


def under_qemu(folder: Path) -> tuple[list[str], dict[str, str]]:
    prefix = folder / "python"
    emulator = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", str(prefix / "aarch64-conda-linux-gnu/sysroot")]
    return [*emulator, str(prefix / "bin/python")], {"PYTHONPATH": f"{ROOT}/src:{folder}/packages"}


PLATFORMS = {
    "windows": Platform("win-64", (), ("win_amd64",), ("colorama", "tzdata"), under_wine),
    "arm64": Platform(
        "linux-aarch64",
        ("sysroot_linux-aarch64=2.28", "libstdcxx"),
        ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64"),
        (),
        under_qemu,
    ),
}


def install(platform: Platform, folder: Path) -> None:
    if not (folder / "python").exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--channel=conda-forge", f"--prefix={folder}/python"]
        packages = [f"--platform={platform.conda}", f"python={PYTHON}", *platform.conda_packages]
        subprocess.run([*create, *packages], check=True, stdout=subprocess.DEVNULL)
    if not (folder / "packages").exists():
        required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
        target = [f"--target={folder}/packages", f"--python-version={PYTHON}"]
        tags = [f"--platform={tag}" for tag in platform.wheel_tags]
        subprocess.run([*pip, *target, *tags, *required, "pytest", *platform.wheels], check=True)


def digests(names: list[str]) -> dict[str, str]:
    """Of each result of these cases of the self-test, or of all cases."""
    from emberboost.selftest import CASES, results_of

    found = {}
    for case in CASES:
        if case.name in names or not names:
            for part, result in results_of(case, {"device_type": "cpu", "num_threads": 2}, N_ROWS).items():
                content = result if isinstance(result, bytes) else str(result).encode()
                found[f"{case.name}: {part}"] = hashlib.sha256(content).hexdigest()
    return found


def check(name: str, folder: Path, cases: list[str], expected: dict[str, str]) -> bool:
    install(PLATFORMS[name], folder)
    python, variables = PLATFORMS[name].launcher(folder)
    variables |= {"EMBERBOOST_CACHE_DIR": str(folder / "kernels"), "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"} | variables

    def run(*words: str) -> subprocess.CompletedProcess[str]:
        """Python under wine needs pipes for all three streams."""
        return subprocess.run([*python, *words], cwd=ROOT, env=environment, input="", capture_output=True, text=True)

    started = time.monotonic()
    fits = run("tools/check_platforms.py", "--print-digests", *cases)
    if fits.returncode:
        print(f"{name}: the self-test failed.\n{fits.stdout}{fits.stderr}")
        return False
    found = json.loads(fits.stdout.splitlines()[-1])
    unequal = [part for part in expected if found.get(part) != expected[part]]
    print(
        f"{name}: {len(expected) - len(unequal)} of {len(expected)} results have this machine's bits",
        *unequal,
        sep="; ",
    )
    suite = run("-m", "pytest", "--quiet", "--noconftest", "-p", "no:cacheprovider", "tests/test_platforms.py")
    print(f"{suite.stdout}{suite.stderr}{name}: {time.monotonic() - started:.0f} s", flush=True)
    return not unequal and suite.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("platforms", nargs="*", metavar="PLATFORM", help=f"{' or '.join(PLATFORMS)}; both by default")
    parser.add_argument("--folder", type=Path, help="keeps the installations between runs")
    parser.add_argument("--quick", action="store_true", help=f"only these cases: {', '.join(QUICK_CASES)}")
    parser.add_argument("--print-digests", nargs="*", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.print_digests is not None:
        print(json.dumps(digests(arguments.print_digests)))
        return
    if unknown := set(arguments.platforms) - PLATFORMS.keys():
        parser.error(f"the platforms are {' and '.join(PLATFORMS)}, not {unknown.pop()}")
    cases = list(QUICK_CASES) if arguments.quick else []
    expected = digests(cases)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(arguments.folder or scratch).resolve()
        passed = [check(name, folder / name, cases, expected) for name in arguments.platforms or PLATFORMS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
