"""Our recurrent agent's design and sizes, from stock TorchRL."""

from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.envs import ExplorationType, set_exploration_type

from benchmarks.learning.problems import UPDATES_PER_STEP, Judge, Problem
from benchmarks.peers.shape import Shape
from benchmarks.peers.stock_torchrl_learners import SharedEncoder, make_step
from benchmarks.peers.stock_torchrl_replay import Replay

SHAPE = Shape(
    hidden=(128, 128), batch_size=384, steps_per_sample=48, gru_hidden=32, embedding=8, entropy=-2.0
)
NUM_ENVS, CAPACITY = 8, 4000


class Player:
    """Carries the policy's memory, for a batch of envs or for one."""

    def __init__(
        self, policy: nn.Module, problem: Problem, space: gym.spaces.Box, kind: ExplorationType
    ) -> None:
        self._policy, self._scale, self._space, self._kind = policy, problem.reward_scale, space, kind

    @torch.no_grad()
    def __call__(self, observation: np.ndarray, reward: np.ndarray | float | None) -> np.ndarray:
        seen = torch.atleast_2d(torch.tensor(observation))
        if reward is None:
            zeros = torch.zeros(len(seen), 1)
            self.state = TensorDict(
                transition=zeros, step_count=zeros, done=zeros.bool(), batch_size=len(seen)
            )
        else:
            before, scaled = self.state, self._scale * torch.tensor(reward, dtype=torch.float32).view(-1, 1)
            before["transition"] = torch.cat([before["observation"], before["action"], scaled, seen], -1)
            before["step_count"] = before["step_count"] + 1
        with set_exploration_type(self._kind):
            self.state = self._policy(self.state.set("observation", seen))
        return self.state["action"].numpy().reshape(*observation.shape[:-1], -1) * self._space.high


def train(problem: Problem, seed: int, judge: Judge) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    torch.distributions.Distribution.set_default_validate_args(False)
    envs = gym.vector.SyncVectorEnv([partial(problem.make, seed, copy) for copy in range(NUM_ENVS)])
    envs.reset(seed=seed)
    actions, horizon = envs.single_action_space, problem.horizon
    sizes = {"observation": envs.single_observation_space.shape[0], "action": actions.shape[0]}
    shape = replace(SHAPE, **sizes, horizon=horizon, context=horizon, gamma=problem.gamma)
    learner, replay = SharedEncoder(shape), Replay(CAPACITY, shape, recurrent=True, recent=CAPACITY * horizon)
    update, player = make_step(learner, replay), partial(Player, learner.policy, problem, actions)
    while True:
        replay.extend(_episodes(envs, player(ExplorationType.RANDOM), problem))
        for _ in range(round(NUM_ENVS * horizon * UPDATES_PER_STEP[problem.name])):
            update()
            if not judge.goes_on(partial(player, ExplorationType.DETERMINISTIC)):
                return


def _episodes(envs: gym.vector.VectorEnv, player: Player, problem: Problem) -> TensorDict:
    observation, reward, steps = envs.reset()[0], None, []
    for _ in range(problem.horizon):
        observation, reward, *_ = envs.step(player(observation, reward))
        scaled: Tensor = problem.reward_scale * torch.tensor(reward, dtype=torch.float32).unsqueeze(-1)
        never = torch.zeros_like(scaled, dtype=torch.bool)
        after = {
            "observation": torch.tensor(observation),
            "reward": scaled,
            "done": never,
            "terminated": never,
        }
        steps.append(player.state.select("observation", "action").set("next", after))
    return torch.stack(steps, 1)
