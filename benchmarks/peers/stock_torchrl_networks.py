"""Encoders, actor, critics and the acting policy, from TorchRL's modules."""

import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType, NormalParamExtractor, TensorDictModule, TensorDictModuleBase
from torch import Tensor, nn
from torchrl.envs import ExplorationType, exploration_type
from torchrl.modules import MLP, GRUModule, ProbabilisticActor, TanhNormal, set_recurrent_mode

from benchmarks.peers.shape import Shape


def mlp(inputs: int, outputs: int, shape: Shape) -> MLP:
    """MLP joins its arguments along their last dimension."""
    return MLP(inputs, outputs, num_cells=list(shape.hidden), activation_class=nn.ReLU)


def gru_module(inputs: int, hidden: int) -> GRUModule:
    return GRUModule(inputs, hidden, in_key="transition", out_key="features")


def unroll(gru: GRUModule, transitions: Tensor) -> Tensor:
    size = transitions.shape[:2]
    is_init = transitions.new_zeros(*size, 1, dtype=torch.bool)
    with set_recurrent_mode(True):
        return gru(TensorDict(transition=transitions, is_init=is_init, batch_size=size))["features"]


def draw(mean: Tensor, log_variance: Tensor) -> Tensor:
    return mean + torch.randn_like(mean) * (0.5 * log_variance).exp()


class Encoder(nn.Module):
    def __init__(self, shape: Shape, outputs: int, *, cudagraphs: bool = False) -> None:
        super().__init__()
        self.cudagraphs = cudagraphs
        self.gru = gru_module(2 * shape.observation + shape.action + 1, shape.gru_hidden)
        self.head = MLP(shape.gru_hidden, outputs, num_cells=[shape.gru_hidden], activation_class=nn.ReLU)

    def forward(self, context: Tensor) -> Tensor:
        """One output for each prefix of `context`, the empty one first."""
        # GRUModule looks for resets on the host, which a CUDA graph cannot capture. Its nn.GRU can be.
        features = self.gru.gru(context)[0] if self.cudagraphs else unroll(self.gru, context)
        return self.head(nn.functional.pad(features, (0, 0, 1, 0)))


class TwinCritic(nn.Module):
    """A critic that reads its own one of two embeddings.

    SACLoss vmaps both critics over one input. Encoders inside the networks would also work, but SACLoss
    would then make eight GRU passes where five suffice, and vmap needs the slow Python GRU.
    """

    own: Tensor

    def __init__(self, shape: Shape, index: int) -> None:
        super().__init__()
        self.register_buffer("own", torch.eye(2)[index].clone())
        self.mlp = mlp(shape.observation + shape.embedding + shape.action, 1, shape)

    def forward(self, observation: Tensor, embeddings: Tensor, action: Tensor) -> Tensor:
        return self.mlp(observation, (embeddings * self.own).sum(-1), action)


def state_keys(embedding: int) -> list[str]:
    return ["observation", "embedding"] if embedding else ["observation"]


def make_actor(shape: Shape, embedding: int) -> ProbabilisticActor:
    keys = state_keys(embedding)
    return ProbabilisticActor(
        TensorDictModule(ActorNetwork(shape, embedding), in_keys=keys, out_keys=["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=TanhNormal,
        # As numbers, the bounds would be copied to the device on every call.
        distribution_kwargs={"low": torch.tensor(-1.0), "high": torch.tensor(1.0)},
        default_interaction_type=InteractionType.RANDOM,
    )


class ActorNetwork(nn.Module):
    def __init__(self, shape: Shape, embedding: int) -> None:
        super().__init__()
        self.mlp = mlp(shape.observation + embedding, 2 * shape.action, shape)
        self.split = NormalParamExtractor()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.split(self.mlp(*inputs))


def make_critic(shape: Shape, embedding: int) -> TensorDictModule:
    network = mlp(shape.observation + embedding + shape.action, 1, shape)
    return TensorDictModule(network, [*state_keys(embedding), "action"], ["state_action_value"])


class RecurrentPolicy(TensorDictModuleBase):
    """Steps the encoders on each of the first `context` transitions, then keeps their embedding."""

    def __init__(self, actor: nn.Module, encoders: list[Encoder], shape: Shape, *, variational: bool) -> None:
        super().__init__()
        self.in_keys = ["observation", "transition", "step_count"]
        self.out_keys = ["action", "embedding", "memory"]
        self.actor = actor
        self.encoders = encoders
        self.shape = shape
        self.variational = variational

    def forward(self, state: TensorDict) -> TensorDict:
        # The envs of a batch run in lockstep, so the first one's count speaks for all.
        step = int(state["step_count"][0])
        if step <= self.shape.context:
            self.remember(state, step)
        if self.variational and exploration_type() != ExplorationType.DETERMINISTIC:
            state["embedding"] = draw(state["mean"], state["log_variance"])
        else:
            state["embedding"] = state["mean"]
        return self.actor(state)

    def remember(self, state: TensorDict, step: int) -> None:
        transition = state["transition"]
        if step == 0:
            memory = transition.new_zeros(len(state), len(self.encoders), self.shape.gru_hidden)
        else:
            inputs = state.select("transition").set("is_init", torch.zeros_like(state["done"]))
            features = [
                encoder.gru(inputs.copy().set("recurrent_state", hidden))["features"]
                for encoder, hidden in zip(self.encoders, state["memory"].split(1, 1), strict=True)
            ]
            memory = torch.stack(features, 1)
        outputs = [encoder.head(memory[:, index]) for index, encoder in enumerate(self.encoders)]
        state["memory"] = memory
        state["mean"] = torch.cat([output[:, : self.shape.embedding] for output in outputs], -1)
        if self.variational:
            state["log_variance"] = torch.cat([output[:, self.shape.embedding :] for output in outputs], -1)
