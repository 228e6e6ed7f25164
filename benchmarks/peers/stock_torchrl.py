"""Stock TorchRL's side of each benchmark. Every factory returns a callable that is already warm."""

from collections.abc import Callable

import torch
from tensordict import TensorDict

from benchmarks.peers.shape import Shape
from benchmarks.peers.stock_torchrl_learners import make_learner, make_step
from benchmarks.peers.stock_torchrl_networks import gru_module, unroll
from benchmarks.peers.stock_torchrl_point import Point, circle
from benchmarks.peers.stock_torchrl_replay import Replay, random_episodes
from benchmarks.peers.stock_torchrl_training import Evaluation, collect, on_point, run

__all__ = [
    "make_collection",
    "make_evaluation",
    "make_gru",
    "make_replay_sample",
    "make_replay_write",
    "make_update",
    "run",
]


def warm[Result](call: Callable[[], Result], times: int = 2) -> Callable[[], Result]:
    for _ in range(times):
        call()
    return call


def filled_replay(episodes: int, shape: Shape, *, recurrent: bool = True, device: str = "cpu") -> Replay:
    replay = Replay(episodes, shape, recurrent=recurrent, device=device)
    replay.extend(random_episodes(episodes, shape, device))
    return replay


def make_update(
    agent: str, shape: Shape, *, compile: bool = False, device: str = "cpu", cudagraphs: bool = False
) -> Callable[[], None]:
    """One update, with sampling, the optimiser and the targets. It does not wait for a GPU to finish."""
    learner = make_learner(agent, shape, device=device, cudagraphs=cudagraphs)
    replay = filled_replay(200, shape, recurrent=learner.recurrent, device=device)
    # Enough calls to get past recompilation and graph capture.
    return warm(make_step(learner, replay, compile=compile, cudagraphs=cudagraphs), 8)


def make_gru(batch: int, steps: int, hidden: int, inputs: int) -> Callable[[], None]:
    """GRUModule forward, and backward to its weights."""
    gru = gru_module(inputs, hidden)
    transitions = torch.randn(batch, steps, inputs)

    def forward_and_backward() -> None:
        gru.zero_grad()
        unroll(gru, transitions).sum().backward()

    return warm(forward_and_backward)


def make_replay_write(stored_episodes: int, episodes_per_write: int, shape: Shape) -> Callable[[], None]:
    """Write whole episodes to a full buffer."""
    replay = filled_replay(stored_episodes, shape)
    episodes = random_episodes(episodes_per_write, shape)
    return warm(lambda: replay.extend(episodes))


def make_replay_sample(stored_episodes: int, shape: Shape) -> Callable[[], object]:
    """Draw one recurrent batch and its contexts."""
    return warm(filled_replay(stored_episodes, shape).sample)


def make_collection(num_envs: int, shape: Shape) -> Callable[[], TensorDict]:
    """One episode in each Point env, with the `rd` policy."""
    policy = make_learner("rd", on_point(shape)).policy
    env = Point(circle(num_envs), shape.horizon)
    return warm(lambda: collect(env, policy))


def make_evaluation(tasks: int, shape: Shape) -> Callable[[], object]:
    """Errors and embeddings on every Point task, with the `rd` policy."""
    policy = make_learner("rd", on_point(shape)).policy
    evaluate = Evaluation(tasks, shape)
    return warm(lambda: evaluate(policy))
