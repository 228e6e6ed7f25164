"""Natively batched TorchRL envs with a hidden task, and the schedules that choose it."""

from trl_crl.envs.base import GoalEnv
from trl_crl.envs.point import PointReacher
from trl_crl.envs.reacher import Reacher
from trl_crl.envs.schedules import Schedule, interleaved, rotate, shuffled

__all__ = ["GoalEnv", "PointReacher", "Reacher", "Schedule", "interleaved", "rotate", "shuffled"]
