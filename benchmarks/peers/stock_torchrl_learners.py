"""The four agents' updates, around SACLoss and SoftUpdate."""

import copy
from collections.abc import Callable

import torch
from tensordict import TensorDict
from tensordict.nn import CudaGraphModule, TensorDictModule
from torch import Tensor, nn
from torchrl.objectives import SACLoss, SoftUpdate

from benchmarks.peers.shape import Shape
from benchmarks.peers.stock_torchrl_networks import (
    Encoder,
    RecurrentPolicy,
    TwinCritic,
    draw,
    make_actor,
    make_critic,
    mlp,
)
from benchmarks.peers.stock_torchrl_replay import Replay

LEARNING_RATE = 1e-3
TAU = 0.02
KL_WEIGHT = 0.1


def at(prefixes: Tensor, step: Tensor) -> Tensor:
    """From a value for each prefix of each episode, the ones that are known at `step`."""
    episode = torch.arange(len(step), device=step.device).unsqueeze(1)
    return prefixes[episode, step.clamp_max(prefixes.shape[1] - 1)]


class Sac(nn.Module):
    """Plain SAC, and the base of the recurrent agents. Build it under its device's context."""

    def __init__(self, shape: Shape, embedding: int = 0, critics: list[nn.Module] | None = None) -> None:
        super().__init__()
        self.shape = shape
        self.recurrent = embedding > 0
        self.policy: nn.Module = make_actor(shape, embedding)
        self.sac = SACLoss(
            self.policy,
            critics or make_critic(shape, embedding),
            loss_function="l2",
            target_entropy=shape.entropy * shape.action,
        )
        self.sac.make_value_estimator(gamma=shape.gamma)
        self.soft_update = SoftUpdate(self.sac, tau=TAU)

    def loss(self, batch: TensorDict, context: Tensor | None) -> Tensor:
        losses = self.sac(batch)
        return losses["loss_actor"] + losses["loss_qvalue"] + losses["loss_alpha"]

    def update_targets(self) -> None:
        self.soft_update.step()


class ThreeEncoders(Sac):
    """3RL: the actor and each critic train an encoder of their own."""

    def __init__(self, shape: Shape, *, cudagraphs: bool) -> None:
        keys = ["observation", "critic_embeddings", "action"]
        critics = [TensorDictModule(TwinCritic(shape, i), keys, ["state_action_value"]) for i in range(2)]
        super().__init__(shape, shape.embedding, critics)
        encoders = [Encoder(shape, shape.embedding, cudagraphs=cudagraphs) for _ in range(3)]
        self.actor_encoder = encoders[0]
        self.critic_encoders = nn.ModuleList(encoders[1:])
        self.target_encoders = copy.deepcopy(self.critic_encoders).requires_grad_(False)
        for module in self.target_encoders.modules():
            if isinstance(module, nn.GRU):
                module.flatten_parameters()  # A copy loses cuDNN's weight layout.
        self.sources: list[Tensor] = list(self.critic_encoders.parameters())
        self.targets: list[Tensor] = list(self.target_encoders.parameters())
        self.policy = RecurrentPolicy(self.policy, encoders[:1], shape, variational=False)

    def loss(self, batch: TensorDict, context: Tensor | None) -> Tensor:
        step = batch["step"]
        actor = self.actor_encoder(context)
        critics = at(torch.stack([encoder(context) for encoder in self.critic_encoders], -1), step)
        with torch.no_grad():
            targets = torch.stack([encoder(context) for encoder in self.target_encoders], -1)
            batch["next", "embedding"] = at(actor, step + 1)
            batch["next", "critic_embeddings"] = at(targets, step + 1)
        batch["embedding"] = at(actor, step)
        # Term by term, so that the actor's loss does not reach the critics' encoders.
        critic_loss, _ = self.sac.qvalue_v2_loss(batch.set("critic_embeddings", critics))
        actor_loss, extras = self.sac.actor_loss(batch.set("critic_embeddings", critics.detach()))
        return critic_loss + actor_loss + self.sac.alpha_loss(extras["log_prob"]).mean()

    @torch.no_grad()
    def update_targets(self) -> None:
        super().update_targets()
        torch._foreach_lerp_(self.targets, self.sources, TAU)


class SharedEncoder(Sac):
    """One encoder for the actor and the critics, which the critics train."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, shape.embedding)
        self.encoder = Encoder(shape, shape.embedding)
        self.target_encoder = copy.deepcopy(self.encoder).requires_grad_(False)
        self.policy = RecurrentPolicy(self.policy, [self.encoder], shape, variational=False)

    def loss(self, batch: TensorDict, context: Tensor | None) -> Tensor:
        embedding = at(self.encoder(context), batch["step"])
        batch["next", "embedding"] = at(self.target_encoder(context), batch["step"] + 1)
        critic_loss, _ = self.sac.qvalue_v2_loss(batch.set("embedding", embedding))
        actor_loss, extras = self.sac.actor_loss(batch.set("embedding", embedding.detach()))
        return critic_loss + actor_loss + self.sac.alpha_loss(extras["log_prob"]).mean()

    @torch.no_grad()
    def update_targets(self) -> None:
        super().update_targets()
        torch._foreach_lerp_(list(self.target_encoder.parameters()), list(self.encoder.parameters()), TAU)


class Variational(Sac):
    """RD with one encoder for both models, SRD with one for each."""

    def __init__(self, shape: Shape, count: int, *, cudagraphs: bool) -> None:
        super().__init__(shape, count * shape.embedding)
        encoders = [Encoder(shape, 2 * shape.embedding, cudagraphs=cudagraphs) for _ in range(count)]
        self.encoders = nn.ModuleList(encoders)
        inputs = shape.observation + shape.action + shape.embedding
        self.reward_model = mlp(inputs, 2, shape)
        self.transition_model = mlp(inputs, 2 * shape.observation, shape)
        self.policy = RecurrentPolicy(self.policy, encoders, shape, variational=True)

    def loss(self, batch: TensorDict, context: Tensor | None) -> Tensor:
        step, inputs = batch["step"], (batch["observation"], batch["action"])
        mean, log_variance = torch.stack([encoder(context) for encoder in self.encoders], -2).chunk(2, -1)
        prefixes = draw(mean, log_variance)
        embeddings = at(prefixes, step)
        reward = self.reward_model(*inputs, embeddings[..., 0, :])
        observation = self.transition_model(*inputs, embeddings[..., -1, :])
        kl = 0.5 * (mean.square() + log_variance.exp() - log_variance - 1).sum((-2, -1)).mean()
        batch["embedding"] = embeddings.detach().flatten(-2)
        batch["next", "embedding"] = at(prefixes.detach(), step + 1).flatten(-2)
        return (
            gaussian_nll(reward, batch["next", "reward"])
            + gaussian_nll(observation, batch["next", "observation"])
            + KL_WEIGHT * kl
            + super().loss(batch, None)
        )


def gaussian_nll(prediction: Tensor, target: Tensor) -> Tensor:
    mean, log_variance = prediction.chunk(2, -1)
    log_variance = log_variance.clamp_min(-8)  # Deterministic dynamics would drive it down without end.
    return 0.5 * ((mean - target).square() * (-log_variance).exp() + log_variance).sum(-1).mean()


def make_learner(agent: str, shape: Shape, *, device: str = "cpu", cudagraphs: bool = False) -> Sac:
    with torch.device(device):
        match agent:
            case "sac":
                return Sac(shape)
            case "3rl":
                return ThreeEncoders(shape, cudagraphs=cudagraphs)
            case "rd" | "srd":
                return Variational(shape, 1 if agent == "rd" else 2, cudagraphs=cudagraphs)
    raise ValueError(f"agent must be sac, 3rl, rd or srd, not {agent!r}")


def make_step(
    learner: Sac, replay: Replay, *, compile: bool = False, cudagraphs: bool = False
) -> Callable[[], None]:
    """Sample and update once. As in TorchRL's own SAC, sampling stays outside the compiled part."""
    parameters = [parameter for parameter in learner.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(parameters, LEARNING_RATE, fused=True, capturable=cudagraphs)

    def update(batch: TensorDict, context: Tensor | None = None) -> None:
        learner.loss(batch, context).backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        learner.update_targets()

    call: Callable[..., None] = torch.compile(update) if compile else update
    if cudagraphs:
        call = CudaGraphModule(call, warmup=5)

    def step() -> None:
        call(*(part for part in replay.sample() if part is not None))

    return step
