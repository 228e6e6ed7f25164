"""The fixed actions with which an agent may open every episode."""

import torch
from torch import Tensor


def scouting_actions(steps: int, actions: int, amplitude: float) -> Tensor:
    """Actions [steps, actions] that tap each motor in turn, forwards and on the next pass backwards.

    An encoder that reads only these steps meets the same history in a task whatever the policy has become.
    """
    step = torch.arange(steps)
    sign = 1 - 2 * (step // actions % 2)
    return torch.eye(actions)[step % actions] * sign.unsqueeze(-1) * min(amplitude, 1.0)
