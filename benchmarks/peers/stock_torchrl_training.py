"""Collection, evaluation and a whole training run on the Point sequence."""

from dataclasses import replace

import torch
from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.envs import ExplorationType, set_exploration_type

from benchmarks.peers.shape import Shape
from benchmarks.peers.stock_torchrl_learners import make_learner, make_step
from benchmarks.peers.stock_torchrl_networks import RecurrentPolicy
from benchmarks.peers.stock_torchrl_point import Point, circle
from benchmarks.peers.stock_torchrl_replay import KEYS, Replay

EMBEDDING_EPISODES = 8


def on_point(shape: Shape) -> Shape:
    return replace(shape, observation=2, action=2)


@torch.no_grad()
def rollout(env: Point, policy: nn.Module, exploration: ExplorationType) -> TensorDict:
    with set_exploration_type(exploration):
        return env.rollout(env.horizon, policy, return_contiguous=True, trust_policy=True)


def collect(env: Point, policy: nn.Module) -> TensorDict:
    return rollout(env, policy, ExplorationType.RANDOM).select(*KEYS)


class Evaluation:
    def __init__(self, tasks: int, shape: Shape) -> None:
        self.scored = Point(circle(tasks), shape.horizon)
        self.probed = Point(circle(tasks).repeat_interleave(EMBEDDING_EPISODES, 0), shape.context)

    @torch.no_grad()
    def __call__(self, policy: nn.Module) -> tuple[Tensor, Tensor | None]:
        """Each task's error, and a recurrent policy's embeddings as [tasks, episodes, embedding]."""
        errors = -rollout(self.scored, policy, ExplorationType.DETERMINISTIC)["next", "reward"][:, -1, 0]
        if not isinstance(policy, RecurrentPolicy):
            return errors, None
        last = self.probed.step_mdp(rollout(self.probed, policy, ExplorationType.RANDOM)[:, -1])
        policy.remember(last, self.probed.horizon)
        return errors, last["mean"].unflatten(0, (-1, EMBEDDING_EPISODES))


def run(
    agent: str,
    shape: Shape,
    *,
    tasks: int,
    episodes_per_task: int,
    updates_per_episode: float,
    num_envs: int = 10,
    compile: bool = False,
    seed: int = 0,
) -> dict[str, float]:
    """Train on `tasks` goals spread evenly round the circle, evaluating on all of them after each."""
    if episodes_per_task % num_envs:
        raise ValueError(
            f"episodes_per_task ({episodes_per_task}) must be a multiple of num_envs ({num_envs})"
        )
    torch.manual_seed(seed)
    shape = on_point(shape)
    learner = make_learner(agent, shape)
    replay = Replay(tasks * episodes_per_task, shape, recurrent=learner.recurrent)
    step = make_step(learner, replay, compile=compile)
    evaluate = Evaluation(tasks, shape)
    env = Point(torch.zeros(num_envs, 2), shape.horizon)
    errors, updates = [], 0
    for task, goal in enumerate(circle(tasks)):
        env.goals[:] = goal
        for _ in range(episodes_per_task // num_envs):
            replay.extend(collect(env, learner.policy))
            for _ in range(round(num_envs * updates_per_episode)):
                step()
                updates += 1
        errors.append(float(evaluate(learner.policy)[0][task]))
    return {"current_error": sum(errors) / tasks, "updates": updates}
