"""python -m results.animation RUN_DIR...: the finished runs on their tasks, side by side in one GIF."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from results.figures import FIGURES
from trl_crl.api import evaluate_run, load_run


def frames_of(run: Path) -> list[Image.Image]:
    with tempfile.TemporaryDirectory() as folder:
        _, out = evaluate_run(load_run(run), out=Path(folder))
        with Image.open(out / "animation.gif") as animation:
            return ImageSequence.all_frames(animation, lambda frame: frame.convert("RGB"))


if __name__ == "__main__":
    moments = list(zip(*(frames_of(Path(run)) for run in sys.argv[1:]), strict=True))
    first, *others = (Image.fromarray(np.hstack(panels)).quantize(64) for panels in moments)
    durations = [panels[0].info["duration"] for panels in moments]
    first.save(FIGURES / "forgetting.gif", save_all=True, append_images=others, duration=durations, loop=0)
