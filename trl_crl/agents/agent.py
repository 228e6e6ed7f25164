"""An agent's networks, and its losses as a pure function of a batch and noise."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from trl_crl.agents.scaling import Scaling
from trl_crl.agents.scouting import scouting_actions
from trl_crl.agents.standardiser import Standardiser
from trl_crl.agents.wiring import Network, Role, Wiring
from trl_crl.modules import Critic, GaussianHead, GRUEncoder, Posterior, make_actor
from trl_crl.modules.actor import ActorNetwork
from trl_crl.modules.critic import TWINS
from trl_crl.objectives import ConditionedSACLoss, DynamicsLoss


class Conditioned(NamedTuple):
    """A batch of windows, its encoders' posteriors, and its steps as SAC reads them: scaled and embedded."""

    windows: TensorDictBase
    posteriors: Posterior | None
    steps: TensorDictBase


class Agent(nn.Module):
    """SAC whose actor and critics also see embeddings, from the encoders that `roles` describes.

    `make_encoder(observations, actions, copies=...)` builds those. `task_size` above 0 makes an oracle, which
    reads "task" instead. With `sample_embedding`, SAC gets samples from a variational encoder, not its mean.
    Every episode opens with `scout_steps` fixed actions, in training and in evaluation. With `standardise`,
    the encoders read through a `Standardiser` with that floor.
    """

    scouting: Tensor

    def __init__(
        self,
        observations: int,
        actions: int,
        *,
        roles: Sequence[Role] = (),
        make_encoder: Callable[..., GRUEncoder] = GRUEncoder,
        task_size: int = 0,
        scaling: Scaling | None = None,
        hidden: Sequence[int] = (64, 64),
        layer_norm: bool = False,
        gamma: float = 0.9,
        target_entropy: float | None = None,
        alpha_init: float = 0.1,
        kl_weight: float = 0.01,
        min_std: float = 0.01,
        sample_embedding: bool = True,
        scout_steps: int = 0,
        standardise: float | None = None,
    ) -> None:
        super().__init__()
        self.wiring = wiring = Wiring(roles)
        if roles and (task_size or not wiring.feeding("actor") or not wiring.feeding("critic")):
            raise ValueError("encoders must feed both the actor and the critics, and not go with sees_task")
        self.observations, self.actions, self.task_size = observations, actions, task_size
        self.scaling = scaling = scaling or Scaling()
        if (scout_steps or standardise) and not roles:
            raise ValueError(f"{'scout_steps' if scout_steps else 'standardise'} needs an encoder")
        self.register_buffer("scouting", scouting_actions(scout_steps, actions, scaling.action))
        self.encoder = encoder = (
            make_encoder(observations=observations, actions=actions, copies=len(wiring.copies))
            if roles
            else None
        )
        self.target_encoder = (
            copy.deepcopy(encoder).requires_grad_(False) if encoder and wiring.tracked else None
        )
        self.standardiser = (
            Standardiser(encoder.context, observations, actions, standardise)
            if encoder and standardise
            else None
        )
        self.samples_embedding = bool(encoder and encoder.variational and sample_embedding)

        def width(network: Network) -> int:
            return len(wiring.feeding(network)) * encoder.embedding if encoder else task_size

        actor_keys = ["observation", *(["embedding"] if width("actor") else [])]
        actor = make_actor(
            actor_keys, observations + width("actor"), actions, hidden, layer_norm, scaling.action
        )
        critics = [
            Critic(
                observations,
                actions,
                width("critic"),
                hidden,
                layer_norm,
                twin=twin,
                action_scale=scaling.action,
            )
            for twin in range(TWINS)
        ]
        entropy = -float(actions) if target_entropy is None else target_entropy
        self.actor: ActorNetwork = actor.module[0]
        self.sac = ConditionedSACLoss(
            actor, critics, gamma=gamma, target_entropy=entropy, alpha_init=alpha_init
        )
        # The learner moves `target_groups`. Unless told so, TorchRL warns that nothing does.
        self.sac._has_update_associated["qvalue_network"] = True

        def head(name: Network, outputs: int) -> GaussianHead | None:
            inputs = observations + actions + width(name)
            return (
                GaussianHead(name, inputs, outputs, hidden, layer_norm, min_std)
                if wiring.feeding(name)
                else None
            )

        heads = head("reward", 1), head("transition", observations)
        self.dynamics = DynamicsLoss(*heads, kl_weight) if any(heads) else None

    @property
    def context(self) -> int:
        """How many of an episode's first transitions the agent reads."""
        return self.encoder.context if self.encoder else 0

    def parameter_groups(self) -> dict[str, dict[str, Tensor]]:
        """The trained parameters of each network, by name."""
        critics = self.sac.qvalue_network_params.items(True, True)
        return {
            "critic": {".".join(key): parameter for key, parameter in critics if parameter.requires_grad},
            "encoder": dict(self.encoder.named_parameters()) if self.encoder else {},
            "actor": dict(self.actor.named_parameters()),
            "alpha": {"log_alpha": self.sac.log_alpha},
            "dynamics": dict(self.dynamics.named_parameters()) if self.dynamics else {},
        }

    def target_groups(self) -> dict[str, dict[str, Tensor]]:
        """The Polyak averages of the leading `parameter_groups`, in the same order."""
        critics = self.sac.target_qvalue_network_params
        return {
            "target_critic": {
                name: critics[tuple(name.split("."))] for name in self.parameter_groups()["critic"]
            },
            "target_encoder": dict(self.target_encoder.named_parameters()) if self.target_encoder else {},
        }

    def weights(self) -> dict[str, Tensor]:
        """Every network's live tensors, under names that do not depend on TorchRL's internals."""
        groups = self.parameter_groups() | self.target_groups()
        groups["standardiser"] = dict(self.standardiser.named_buffers()) if self.standardiser else {}
        return {
            f"{group}.{name}": tensor.detach() for group in groups for name, tensor in groups[group].items()
        }

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        own = self.weights()
        if {name: value.shape for name, value in weights.items()} != {name: own[name].shape for name in own}:
            raise ValueError("the stored weights do not fit this agent's networks")
        for name, tensor in own.items():
            tensor.copy_(weights[name])

    def observe(self, episodes: TensorDictBase) -> None:
        """Call this with each batch of training episodes [N, T]."""
        if self.standardiser:
            self.standardiser.observe(self.scaling(episodes))

    def draw_noise(self, shape: torch.Size, generator: torch.Generator) -> TensorDictBase:
        """All the randomness of updates on steps of `shape`."""

        def normal(*size: int) -> Tensor:
            return torch.randn(*shape, *size, generator=generator, device=generator.device)

        noise = {"action": normal(self.actions), "next_action": normal(self.actions)}
        if self.encoder and self.encoder.variational:
            noise["embedding"] = normal(self.encoder.copies, self.encoder.embedding)
        if self.dynamics:
            noise["prefix"] = torch.rand(shape, generator=generator, device=generator.device)
        return TensorDict(noise, shape)

    def losses(
        self,
        batch: TensorDictBase,
        extras: Mapping[str, Callable[["Agent", Conditioned], Tensor]] | None = None,
    ) -> tuple[TensorDictBase, Tensor]:
        """Scalar terms, of which those named "loss_*" are to be summed, and each episode's TD error.

        `batch` has "sac", one batch from `EpisodeBuffer.sample_windows`; "noise", from `draw_noise`; and
        "dynamics" if that loss has a batch of its own. Each of `extras` adds a loss on SAC's batch.
        """
        noise = batch["noise"]
        windows, posteriors, steps = conditioned = self.condition(batch["sac"], noise)
        terms = self.sac(steps)
        if self.dynamics:
            if "dynamics" in batch:
                windows = batch["dynamics"]
                posteriors = self._posteriors(windows)
            assert posteriors is not None
            terms.update(self.dynamics(self._dynamics_inputs(windows, posteriors, noise)))
        for name, extra in (extras or {}).items():
            terms[f"loss_mitigation_{name}"] = extra(self, conditioned)
        return terms, steps["td_error"].mean(-1)

    def condition(self, windows: TensorDictBase, noise: TensorDictBase) -> Conditioned:
        """Encode one batch of `EpisodeBuffer.sample_windows`."""
        posteriors = self._posteriors(windows)
        return Conditioned(windows, posteriors, self._sac_inputs(windows, posteriors, noise))

    def embed(self, episodes: TensorDictBase) -> Tensor:
        """The mean embedding that the actor sees once it has read the context of episodes [B, T]."""
        assert self.encoder is not None
        posteriors = self.encoder.posteriors(self.history(self.scaling(episodes)))
        mask = episodes.get("mask", posteriors.mean.new_ones(episodes.shape, dtype=torch.bool))
        return self.wiring.route(posteriors.after(mask.sum(1, keepdim=True)).mean[:, 0], "actor")

    def history(self, scaled: TensorDictBase) -> TensorDictBase:
        """What the encoders read of scaled episodes [B, T]."""
        return self.standardiser(scaled) if self.standardiser else scaled

    def _posteriors(self, windows: TensorDictBase) -> Posterior | None:
        return (
            self.encoder.posteriors(self.history(self.scaling(windows["context"]))) if self.encoder else None
        )

    def _sac_inputs(
        self, windows: TensorDictBase, posteriors: Posterior | None, noise: TensorDictBase
    ) -> TensorDictBase:
        raw = windows["steps"]
        steps = self.scaling(raw)
        following = steps["next"]
        # The critics scale actions themselves, since they also get the actor's.
        steps["action"], steps["noise"], following["noise"] = (
            raw["action"],
            noise["action"],
            noise["next_action"],
        )
        # A time-out is not an end: only termination stops the bootstrap.
        following["done"] = following["terminated"]
        if self.task_size:
            task = raw["task"] / self.scaling.task
            for part in (steps, following):
                part["embedding"], part["critic_embedding"] = task, torch.stack([task] * TWINS, -2)
        elif posteriors is not None:
            unit = noise["embedding"] if self.samples_embedding else None
            now, later = (posteriors.after(raw["step"] + shift).sample(unit) for shift in (0, 1))
            self.wiring.write(steps, now, now)
            self.wiring.write(following, later, self._target_embeddings(windows, later, unit))
        return steps

    def _target_embeddings(self, windows: TensorDictBase, online: Tensor, unit: Tensor | None) -> Tensor:
        if self.target_encoder is None:
            return online
        tracked = slice(self.wiring.tracked)
        posteriors = self.target_encoder.posteriors(self.history(self.scaling(windows["context"])), tracked)
        lagging = posteriors.after(windows["steps", "step"] + 1).sample(
            None if unit is None else unit[..., tracked, :]
        )
        return torch.cat([lagging, online[..., tracked.stop :, :]], -2)

    def _dynamics_inputs(
        self, windows: TensorDictBase, posteriors: Posterior, noise: TensorDictBase
    ) -> TensorDictBase:
        assert self.dynamics is not None
        steps = self.scaling(windows["steps"])
        # Any step of an episode is predicted from any prefix, so every embedding used in acting is trained.
        longest = windows["length"].clamp(max=self.context).unsqueeze(-1)
        if len(self.scouting):  # The actor first acts once the scouting is over.
            shortest = longest.clamp(max=len(self.scouting))
            prefix = shortest + noise["prefix"] * (longest - shortest + 1)
        else:
            prefix = noise["prefix"] * (longest + 1)
        posterior = posteriors.after(prefix.long())
        embeddings = posterior.sample(noise.get("embedding", None))
        for name in self.dynamics.heads:
            steps[f"{name}_embedding"] = self.wiring.route(embeddings, name)
        if posterior.log_std is not None:
            modelled = sorted(
                {number for name in self.dynamics.heads for number in self.wiring.feeding(name)}
            )
            for key, moment in zip(
                ("embedding_mean", "embedding_log_std"), (posterior.mean, posterior.log_std), strict=True
            ):
                steps[key] = torch.cat([moment[..., number, :] for number in modelled], -1)
        return steps
