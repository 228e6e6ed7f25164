"""A natively batched env: a walker must stop at a hidden place on a ledge, and can fall off either end."""

import torch

from trl_crl.envs import TaskEnv


class Cliff(TaskEnv):
    def __init__(self, num_envs: int = 1, horizon: int = 20, reveal_task: bool = False, device: str = "cpu"):
        sizes = {"observation_size": 1, "action_size": 1, "first_goal": [0.5]}
        super().__init__(num_envs, horizon=horizon, reveal_task=reveal_task, device=device, **sizes)
        self.place = torch.zeros(num_envs, 1, device=device)

    def _restart(self, chosen):
        start = self.place.new_tensor(self.rng.uniform(-0.1, 0.1, self.place.shape))
        self.place = torch.where(chosen, start, self.place)
        return self.place

    def _move(self, action, goal):
        self.place = self.place + 0.25 * action
        return self.place, 1 - (self.place - goal).abs() / 2, self.place.abs() > 1

    def error(self, observation):
        return (observation - self._goal).abs()[:, 0]
