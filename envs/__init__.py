"""Natively batched TorchRL envs with a hidden task, and the schedules that choose it."""

from trl_crl.envs.base import TaskEnv
from trl_crl.envs.external import External
from trl_crl.envs.goal import GoalEnv
from trl_crl.envs.locomotion import Ant, HalfCheetah
from trl_crl.envs.navigation import SemiCircle, Wind
from trl_crl.envs.noise import Noisy
from trl_crl.envs.point import PointReacher, TurnedPoint
from trl_crl.envs.reacher import MotorReacher, Reacher
from trl_crl.envs.schedules import Schedule, alone, cycle, drift, explicit, interleaved, rotate, shuffled
from trl_crl.envs.sequence import EnvSequence
from trl_crl.envs.transformed import Transformed, as_task_env
from trl_crl.envs.trials import Trials

__all__ = [
    "Ant",
    "EnvSequence",
    "External",
    "GoalEnv",
    "HalfCheetah",
    "MotorReacher",
    "Noisy",
    "PointReacher",
    "Reacher",
    "Schedule",
    "SemiCircle",
    "TaskEnv",
    "Transformed",
    "Trials",
    "TurnedPoint",
    "Wind",
    "alone",
    "as_task_env",
    "cycle",
    "drift",
    "explicit",
    "interleaved",
    "rotate",
    "shuffled",
]
