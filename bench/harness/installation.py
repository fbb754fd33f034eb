"""Fetches the peers on first need, and says how to build against them."""

import shutil
import sys
from functools import cache
from pathlib import Path

from harness.commands import BENCH, PEERS_HOME, announce, make_if_stale, run
from harness.toolchain import Library

_REQUIREMENTS = BENCH / "requirements.txt"


def _pinned_packages() -> list[str]:
    lines = _REQUIREMENTS.read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


@cache
def peers_python() -> Path:
    """The interpreter of a virtual environment that has every peer."""
    python = PEERS_HOME / "bin" / "python"
    packages = _pinned_packages()

    def install() -> None:
        announce(f"Installing {', '.join(packages)} from PyPI into {PEERS_HOME} (about 9 GB)")
        run([sys.executable, "-m", "venv", PEERS_HOME])
        run([python, "-m", "pip", "install", "--quiet", "--requirement", _REQUIREMENTS])

    make_if_stale(python, packages, install)
    return python


def _package_folder(package: str) -> Path:
    query = "import sysconfig; print(sysconfig.get_path('platlib'))"
    return Path(run([peers_python(), "-c", query]).strip(), package)


def libtorch() -> Library:
    """The CPU part of the torch wheel."""
    torch = _package_folder("torch")
    return Library(
        compile_flags=[f"-I{torch}/include", f"-I{torch}/include/torch/csrc/api/include"],
        link_flags=[f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-ltorch_cpu", "-lc10"],
    )


def libonnxruntime() -> Library:
    """The wheel's library with conda-forge's headers, which micromamba fetches."""
    (binary,) = (_package_folder("onnxruntime") / "capi").glob("libonnxruntime.so.*")
    version = binary.name.removeprefix("libonnxruntime.so.")
    home = PEERS_HOME / f"onnxruntime-{version}"

    def install() -> None:
        package = f"onnxruntime-cpp={version}=*cpu"
        announce(f"Installing {package} from conda-forge into {home}, for its headers")
        source = ["--override-channels", "--channel", "conda-forge"]
        run(["micromamba", "create", "--yes", "--no-deps", "--prefix", home, *source, package])
        # The loader asks for this name, which the wheel lacks.
        (home / "libonnxruntime.so.1").symlink_to(binary)

    make_if_stale(home, [str(binary)], install)
    return Library(
        compile_flags=[f"-I{home}/include/onnxruntime/core/session"],
        link_flags=[str(binary), f"-Wl,-rpath,{home}"],
    )


@cache
def onnx_models() -> Path:
    """A folder with one ONNX model for each workload."""
    folder = PEERS_HOME / "models"
    python = peers_python()

    def export() -> None:
        announce("Exporting the workloads to ONNX")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        run([python, "-m", "peers.export_onnx", folder, BENCH.parent / "build/models/data"])

    sources = [
        BENCH / "peers" / f"{name}.py"
        for name in ("export_onnx", "sweep", "torch_ops", "workloads")
    ]
    make_if_stale(folder, [_REQUIREMENTS, BENCH / "sweep_sizes.json", *sources], export)
    return folder
