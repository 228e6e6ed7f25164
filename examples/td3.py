"""An algorithm: TD3, over TorchRL's own loss. It works with every agent's encoders and every mitigation."""

import torch
from torchrl.objectives import TD3Loss

from trl_crl.algorithms import Algorithm
from trl_crl.modules import Actor, Layout
from trl_crl.objectives import ConditionedLoss


class NoisyActor(Actor):
    def __init__(self, layout: Layout, noise: float):
        super().__init__()
        self.mlp, self.noise = layout.make_mlp(layout.actor_inputs, layout.actions), noise
        self.reads, self.out_keys = layout.actor_keys, ["action"]
        self.in_keys = [*self.reads, "critic_embedding"]  # TD3Loss hands its critics only the actor's keys.

    def act(self, noise, *inputs):
        return (self.mlp(*inputs).tanh() + self.noise * noise).clamp(-1, 1)

    def forward(self, steps):
        return steps.set("action", self.act(0, *(steps[key] for key in self.reads)))


class Loss(ConditionedLoss, TD3Loss):
    pass


class TD3(Algorithm):
    def __init__(self, layout: Layout, gamma: float, noise: float = 0.3, delay: int = 2):
        if layout.discrete:
            raise ValueError("name=td3 needs continuous actions")
        actor, critics = NoisyActor(layout, noise), layout.make_critics()
        loss = Loss(actor, critics, num_qvalue_nets=len(critics), bounds=(-1.0, 1.0), loss_function="l2")
        loss.make_value_estimator(gamma=gamma)
        super().__init__(layout, actor, loss)
        self.delay = delay
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))

    def change_step(self, agent, steps):
        """The actor moves at one update in every `delay`."""
        due = self.updates.add_(1) % self.delay == 0
        steps["actor"] = {name: step * due for name, step in steps["actor"].items()}
