"""What produced a run."""

import functools
import glob
import hashlib
import platform
from importlib import metadata
from pathlib import Path

PACKAGES = ("trl_crl", "torch", "torchrl", "tensordict", "gymnasium", "mujoco", "hydra-core", "numpy")


@functools.cache
def code_fingerprint() -> str:
    """A hash of the package's Python source, the same in a checkout and in an install."""
    root = Path(__file__).parents[1]
    digest = hashlib.sha256()
    # Unlike pathlib's, this glob follows the links that a checkout has.
    for name in sorted(glob.glob("**/*.py", root_dir=root, recursive=True)):
        digest.update((Path(name).as_posix() + (root / name).read_text("utf-8")).encode())
    return digest.hexdigest()[:12]


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: metadata.version(name) for name in PACKAGES}}
