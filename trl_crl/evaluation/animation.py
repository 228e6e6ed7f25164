"""A GIF of an agent reaching for its goals. It needs no display and no OpenGL."""

from pathlib import Path

import matplotlib
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from trl_crl.envs import GoalEnv

MOST_FRAMES = 100
FRAME_MILLISECONDS, FINAL_MILLISECONDS = 80, 1500


def save_animation(path: Path, env: GoalEnv, goals: Tensor, observations: Tensor, title: str) -> None:
    """Show the episodes `observations` [N, T + 1, size] together, each in the colour of its goal."""
    observations = observations.cpu()
    positions, bodies = env.position(observations).numpy(), env.skeleton(observations).numpy()
    colours = matplotlib.colormaps["viridis"](torch.linspace(0, 0.9, len(goals)).numpy())
    edge = 1.1 * max(float(goals.abs().max()), abs(bodies).max())

    figure = Figure(figsize=(4.5, 4.5), dpi=100, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    axes = figure.add_subplot(xlim=(-edge, edge), ylim=(-edge, edge), aspect="equal", xlabel="x", ylabel="y")
    axes.scatter(goals[:, 0], goals[:, 1], c=colours, marker="*", s=120)
    trails = axes.add_collection(LineCollection([], colors=colours, linewidths=0.8, alpha=0.6))
    limbs = axes.add_collection(LineCollection([], colors=colours, linewidths=2.5, alpha=0.8))
    x, y = positions[:, 0].T
    tips = axes.scatter(x, y, c=colours, s=25, edgecolors="black", linewidths=0.5, zorder=3)

    frames, last = [], positions.shape[1] - 1
    for step in torch.linspace(0, last, min(last + 1, MOST_FRAMES)).round().long().tolist():
        trails.set_segments(list(positions[:, : step + 1]))  # type: ignore[attr-defined]
        limbs.set_segments(list(bodies[:, step]))  # type: ignore[attr-defined]
        tips.set_offsets(positions[:, step])
        axes.set_title(f"{title}, step {step}", parse_math=False)
        canvas.draw()
        figure.set_layout_engine("none")  # The first frame's layout holds for all.
        frames.append(
            Image.frombytes("RGBA", canvas.get_width_height(), bytes(canvas.buffer_rgba())).convert("RGB")
        )
    durations = [FRAME_MILLISECONDS] * (len(frames) - 1) + [FINAL_MILLISECONDS]
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=durations, loop=0)
