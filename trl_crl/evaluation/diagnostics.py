"""Whether embeddings have collapsed or are drifting (the paper's sections 5.2 and 5.3)."""

from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from trl_crl.agents import Agent, Policy
from trl_crl.envs import TaskEnv
from trl_crl.errors import RunError
from trl_crl.evaluation.evaluator import evaluate
from trl_crl.modules.encoder import TRANSITION_KEYS, Encoder
from trl_crl.objectives.dynamics import kl_to_standard_normal

LEVELS = (
    "embedding_separation",
    "embedding_separation_relative",
    "probe_error",
    "encoder_dead_share",
    "embedding_kl",
)
DRIFTS = ("embedding_drift", "embedding_drift_relative", "embedding_drift_fixed")


def spread(embeddings: Tensor) -> float:
    """The root mean square distance of embeddings [tasks, episodes, size] from their own task's mean."""
    return float(embeddings.var(1).sum(-1).mean().sqrt())


def separation(means: Tensor, goals: Tensor) -> float:
    """The distance between the embeddings of the tasks whose goals lie farthest apart, averaged over ties."""
    apart = torch.cdist(goals.double(), goals.double())
    first, second = (apart >= apart.max() * (1 - 1e-6)).nonzero(as_tuple=True)
    return float((means[first] - means[second]).norm(dim=-1).mean())


def probe_distance(embeddings: Tensor, goals: Tensor) -> float:
    """How far off is the goal of the nearest known embedding, when half of each task's episodes are known."""
    # Centred doubles, or the quick form of the distances could not tell nearly collapsed embeddings apart.
    known, held_out = (embeddings.double() - embeddings.mean((0, 1))).chunk(2, 1)
    parts = held_out.flatten(0, 1).split(256)
    nearest = torch.cat([torch.cdist(part, known.flatten(0, 1)).min(-1).indices for part in parts])
    guesses = goals[nearest.view(len(goals), -1) // known.shape[1]]
    return float((guesses - goals.unsqueeze(1)).norm(dim=-1).mean())


class Encoded(NamedTuple):
    """Embeddings, the share of the encoders' ReLUs that no step turns on, and the posterior's KL."""

    embeddings: Tensor
    dead_share: float | None
    kl: float | None


def encode(agent: Agent, episodes: TensorDictBase) -> Encoded:
    highest: list[Tensor] = []
    with ExitStack() as hooks:
        for module in agent.conditioner.modules():
            if isinstance(module, Encoder):
                hooks.enter_context(
                    module.mlp.register_forward_hook(lambda *call: highest.append(call[-1].amax(1).flatten()))
                )
        mean, log_std = agent.posterior(episodes)
    return Encoded(
        agent.wiring.route(mean, "actor"),
        float((torch.cat(highest) <= 0).double().mean()) if highest else None,
        None if log_std is None else float(kl_to_standard_normal(mean, log_std).sum(-1).mean()),
    )


class Diagnostics:
    """Embeds episodes of sampled actions on every task: `episodes` of each, or an equal share of `env`.

    The probe's error is in units of `agent.scaling.task`.
    """

    def __init__(
        self,
        agent: Agent,
        env: TaskEnv,
        goals: Tensor,
        seed: int,
        drift_episodes: int = 200,
        episodes: int | None = None,
        compile: bool = False,
    ) -> None:
        self._agent, self._env, self._goals, self._seed, self._gap = agent, env, goals, seed, drift_episodes
        self._generator = torch.Generator(env.device)
        self._policy = Policy(agent, generator=self._generator, compile=compile)
        self._fixed: dict[str, Any] = {}
        self._history: dict[int, tuple[Tensor, Tensor]] = {}
        self._episodes, self._closing = episodes, ExitStack()
        self._closing.callback(env.close)

    @torch.no_grad()
    def __call__(self, episode: int) -> tuple[dict[str, float | None], Tensor]:
        """The diagnostics after `episode` training episodes, and each task's mean embedding."""
        agent, tasks = self._agent, len(self._goals)
        assert agent.encoder is not None
        self._generator.manual_seed(seed := self._seed + episode)
        scores = evaluate(
            self._env,
            self._policy,
            self._goals,
            explore=True,
            steps=agent.context,
            seed=seed,
            episodes=self._episodes,
        )
        rollout = scores.rollout
        encoded = encode(agent, rollout)
        embeddings = encoded.embeddings.cpu().unflatten(0, (tasks, -1))
        if not embeddings.isfinite().all():
            raise RunError(f"Stopped: the embeddings became non-finite at episode {episode}.")
        means, within = embeddings.mean(1), spread(embeddings)

        # Embedding the first evaluation's episodes again tells a moving encoder from a moving policy.
        if not self._fixed:
            read = rollout.select(*TRANSITION_KEYS, "mask", strict=False)
            self._fixed = read[:: embeddings.shape[1]].clone().to_dict()
        fixed = agent.embed(TensorDict(self._fixed, [tasks, agent.context], self._env.device)).cpu()
        self._history[episode] = means, fixed

        def relative(distance: float) -> float | None:
            return distance / within if within else None

        apart = separation(means, self._goals)
        probe = probe_distance(embeddings, self._goals) / agent.scaling.task
        levels = apart, relative(apart), probe, encoded.dead_share, encoded.kl
        drifts: tuple[float | None, ...] = None, None, None
        if old_enough := [then for then in self._history if then <= episode - self._gap]:
            self._history = {then: kept for then, kept in self._history.items() if then >= old_enough[-1]}
            pairs = zip((means, fixed), self._history[old_enough[-1]], strict=True)
            moved, moved_fixed = (float((now - before).norm(dim=-1).mean()) for now, before in pairs)
            drifts = moved, relative(moved), moved_fixed
        return dict(zip(LEVELS + DRIFTS, levels + drifts, strict=True)), means

    def close(self) -> None:
        """Close the env, once."""
        self._closing.close()

    def state_dict(self) -> dict[str, Any]:
        return {"fixed": self._fixed, "history": self._history}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._fixed, self._history = state["fixed"], state["history"]
