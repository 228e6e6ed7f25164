"""Two interchangeable simulations of Reacher's arm."""

import math
from typing import Any, Protocol

import mujoco
import numpy as np
import torch
from torch import Tensor

from trl_crl.envs.models import Simulations, gymnasium_model

FRAME_SKIP = 2
Array = Any  # NumPy's or torch's.


class Arm(Protocol):
    """Its readings are [6, N]: two angles, two velocities, and the fingertip's x and y."""

    def restart(self, chosen: Tensor, shifts: np.ndarray) -> Array:
        """`shifts` [4, N] are added to the start's angles and velocities."""

    def step(self, action: Array) -> Array: ...


def reacher_model() -> mujoco.MjModel:
    return gymnasium_model("reacher")


def link_lengths() -> tuple[float, float]:
    model = reacher_model()
    return float(model.body("body1").pos[0]), float(model.body("fingertip").pos[0])


def reach() -> tuple[float, float]:
    """The nearest and farthest distance from the shoulder at which the fingertip can rest."""
    upper, lower = link_lengths()
    folded = math.cos(reacher_model().joint("joint1").range[1])
    return math.sqrt(upper**2 + lower**2 + 2 * upper * lower * folded), upper + lower


class MujocoArm:
    """MuJoCo itself, on as many threads as torch uses. Its actions and readings are NumPy's."""

    def __init__(self, num_envs: int, start: Tensor) -> None:
        self._start = start
        self._simulations = Simulations("reacher", num_envs)
        self._fingertip = reacher_model().body("fingertip").id

    def restart(self, chosen: Tensor, shifts: np.ndarray) -> np.ndarray:
        ids = np.flatnonzero(chosen.cpu().numpy())
        velocities = np.pad(shifts[2:, ids].T, ((0, 0), (0, self._simulations.model.nv - 2)))
        self._simulations.restart(ids, self._start.numpy() + shifts[:2, ids].T, velocities)
        return self._read()

    def step(self, action: np.ndarray) -> np.ndarray:
        self._simulations.ctrl[:] = action
        self._simulations.advance(None, FRAME_SKIP)
        return self._read()

    def _read(self) -> np.ndarray:
        arms = self._simulations
        parts = arms.qpos, arms.qvel, arms.xpos[:, self._fingertip]
        return np.concatenate([part[:, :2].T for part in parts])


class ClosedFormArm:
    """MuJoCo's equations for this one model, with every constant read from it."""

    def __init__(self, num_envs: int, start: Tensor, like: Tensor) -> None:
        model = reacher_model()
        elbow = model.joint("joint1")
        self._timestep = float(model.opt.timestep)
        self._links = link_lengths()
        self._gears = model.actuator_gear[:, 0].tolist()
        self._dampings = model.dof_damping[:2].tolist()

        # The mass matrix is [[a + 2c·cos(elbow), b + c·cos(elbow)], [the same, d]].
        straight, bent = _mass_matrix(model, 0.0), _mass_matrix(model, math.pi / 2)
        self._mass = bent[0][0], bent[0][1], straight[0][1] - bent[0][1], bent[1][1]

        self._limit = float(elbow.range[1])
        self._impedance = elbow.solimp.tolist()
        self._inverse_weight = float(model.dof_invweight0[1])
        time_constant, damping_ratio = elbow.solref.tolist()
        self._limit_damping = 2 / (self._impedance[1] * time_constant)
        self._limit_stiffness = 1 / (self._impedance[1] * time_constant * damping_ratio) ** 2

        self._start, self.state = torch.cat([start, torch.zeros_like(start)]), like.new_zeros(6, num_envs)
        self.restart(like.new_ones(num_envs, 1, dtype=torch.bool), np.zeros((4, num_envs)))

    def restart(self, chosen: Tensor, shifts: np.ndarray) -> Tensor:
        joints = self._start.unsqueeze(1) + torch.from_numpy(shifts)
        start = torch.stack([*joints, *self._fingertip(*joints[:2])]).to(self.state)
        return self.state.copy_(torch.where(chosen.T, start, self.state))

    def step(self, action: Tensor) -> Tensor:
        torques = [gear * control for gear, control in zip(self._gears, action.clamp(-1, 1).T, strict=True)]
        state = list(self.state[:4])
        for _ in range(FRAME_SKIP):
            state, last_stage = self._runge_kutta(state, torques)
        # MuJoCo leaves the positions of its last stage behind, and those are what Gymnasium reads.
        reading = torch.stack([*state, *self._fingertip(*last_stage[:2])])
        self.state.copy_(reading)
        return reading

    def to(self, device: torch.device) -> None:
        self.state = self.state.to(device)

    def _runge_kutta(self, state: list[Tensor], torques: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        def moved(base: list[Tensor], rates: list[Tensor], share: float) -> list[Tensor]:
            return [x + share * self._timestep * rate for x, rate in zip(base, rates, strict=True)]

        result = stage = state
        for weight, lead in ((1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1.0), (1 / 6, None)):
            rates = [*stage[2:], *self._accelerations(*stage[1:], *torques)]
            result = moved(result, rates, weight)
            if lead is not None:
                stage = moved(state, rates, lead)
        return result, stage

    def _accelerations(
        self, elbow: Tensor, shoulder_speed: Tensor, elbow_speed: Tensor, *torques: Tensor
    ) -> tuple[Tensor, Tensor]:
        a, b, c, d = self._mass
        coupling, coriolis = c * elbow.cos(), c * elbow.sin()
        outer, cross = a + 2 * coupling, b + coupling
        inverse_determinant = (outer * d - cross * cross).reciprocal()
        on_shoulder = (
            torques[0]
            - self._dampings[0] * shoulder_speed
            + coriolis * elbow_speed * (2 * shoulder_speed + elbow_speed)
        )
        on_elbow = torques[1] - self._dampings[1] * elbow_speed - coriolis * shoulder_speed * shoulder_speed
        free = (outer * on_elbow - cross * on_shoulder) * inverse_determinant
        mobility = outer * inverse_determinant
        push = self._limit_torque(elbow, elbow_speed, free, mobility)
        return (d * on_shoulder - cross * (on_elbow + push)) * inverse_determinant, free + mobility * push

    def _limit_torque(self, elbow: Tensor, speed: Tensor, free: Tensor, mobility: Tensor) -> Tensor:
        """MuJoCo's soft constraint. With a single row, its solver's optimum has a closed form."""
        least, most, width, midpoint, power = self._impedance
        side, depth = elbow.sign(), elbow.abs() - self._limit
        x = (depth / width).clamp(0, 1)
        ramp = torch.where(
            x < midpoint,
            x**power / midpoint ** (power - 1),
            1 - (1 - x) ** power / (1 - midpoint) ** (power - 1),
        )
        impedance = least + (most - least) * ramp
        wanted = side * (self._limit_damping * speed + free) + self._limit_stiffness * impedance * depth
        force = wanted / (mobility + self._inverse_weight * (1 / impedance - 1))
        return torch.where(depth > 0, -side * force.clamp(min=0), 0)

    def _fingertip(self, shoulder: Tensor, elbow: Tensor) -> tuple[Tensor, Tensor]:
        upper, lower = self._links
        forearm = shoulder + elbow
        return upper * shoulder.cos() + lower * forearm.cos(), upper * shoulder.sin() + lower * forearm.sin()


def _mass_matrix(model: mujoco.MjModel, elbow: float) -> list[list[float]]:
    data = mujoco.MjData(model)
    data.qpos[1] = elbow
    mujoco.mj_forward(model, data)
    columns = np.zeros((2, model.nv))
    for column, unit in zip(columns, np.eye(model.nv), strict=False):
        mujoco.mj_mulM(model, data, column, unit)
    return columns[:, :2].tolist()
