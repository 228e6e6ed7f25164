"""Gymnasium's MuJoCo models, and batches of them."""

import functools
import warnings
from importlib import resources
from typing import Any

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch

from trl_crl.envs.boundary import Fault

# MuJoCo meets a bad position, velocity or acceleration by counting a warning and starting afresh.
DIVERGENCES = slice(mujoco.mjtWarning.mjWARN_BADQPOS.value, mujoco.mjtWarning.mjWARN_BADQACC.value + 1)
DIVERGED = "MuJoCo's state diverged (a position, velocity or acceleration was NaN or huge)"


@functools.cache
def gymnasium_model(name: str) -> mujoco.MjModel:
    xml = resources.files("gymnasium") / "envs" / "mujoco" / "assets" / f"{name}.xml"
    spec = mujoco.MjSpec.from_string(xml.read_text())
    if name == "reacher":
        # Its target and arena are only scenery, and nothing can collide: this saves a quarter of each step.
        for scenery in (spec.body("target"), *spec.worldbody.geoms):
            spec.delete(scenery)
        flags = mujoco.mjtDisableBit
        spec.option.disableflags |= flags.mjDSBL_CONTACT.value | flags.mjDSBL_ISLAND.value
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*settotalmass")  # Only Gymnasium can change its HalfCheetah.
        return spec.compile()


class Simulations(Batch):
    """Copies of one of Gymnasium's models, on as many threads as torch uses. It can be pickled."""

    def __init__(self, name: str, count: int, state: np.ndarray | None = None) -> None:
        super().__init__(gymnasium_model(name), count, torch.get_num_threads())
        self.name, self._divergences = name, self.warning[:, DIVERGENCES, 1]
        # Plain attributes, since finding a field anew costs as much as a small model's step.
        self.__dict__.update({field: self.bind(field) for field in ("qpos", "qvel", "ctrl", "xpos")})
        if state is not None:
            self.state[:] = state
            self.forward()
            self.state[:] = state

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulations, (self.name, self.nsim, self.state.copy())

    def advance(self, ids: np.ndarray | None, steps: int) -> None:
        """Step the simulations `ids`, or all, and stop if one diverges."""
        self.step(ids, steps)
        if np.count_nonzero(self._divergences):
            raise Fault(DIVERGED, int(self._divergences.any(1).argmax()))

    def restart(self, ids: np.ndarray, positions: np.ndarray, velocities: np.ndarray | float = 0.0) -> None:
        """Start the simulations `ids` afresh, with these values of their leading joints."""
        self.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        self.qpos[ids, : positions.shape[-1]], self.qvel[ids] = positions, velocities
        self.forward(ids)
