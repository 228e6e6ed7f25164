"""Our replay, encoder and losses in a loop of your own. The reward model alone trains the encoder."""

import torch
from torchrl.data import LazyTensorStorage
from torchrl.objectives import SoftUpdate

from trl_crl.envs import PointReacher, rotate
from trl_crl.modules import Critic, GaussianHead, GRUEncoder, make_actor
from trl_crl.objectives import ConditionedSACLoss, DynamicsLoss
from trl_crl.replay import EpisodeBuffer, recency_mixture

env = PointReacher(num_envs=16, horizon=10, goal_radius=1.0)
buffer = EpisodeBuffer(storage=LazyTensorStorage(1000), sampler=recency_mixture(beta=0.5, horizon=10))
for goal in rotate(env.goal_radius, tasks=4, episodes_per_task=1).goals:
    env.set_task(goal)
    buffer.extend(env.episodes())  # random actions; pass a policy for your own

encoder = GRUEncoder(observations=2, actions=2, embedding=4, context=5)
actor = make_actor(["observation", "embedding"], inputs=2 + 4, actions=2)
critics = [Critic(2, 2, embedding=4, twin=twin) for twin in (0, 1)]
sac = ConditionedSACLoss(actor, critics, gamma=0.9, target_entropy=-2.0)
dynamics = DynamicsLoss(GaussianHead("reward", inputs=2 + 2 + 4, outputs=1), None)
optimiser = torch.optim.Adam([*encoder.parameters(), *sac.parameters(), *dynamics.parameters()], 3e-3)
targets = SoftUpdate(sac, tau=0.05)

reward_losses = []
for _ in range(60):
    batch = encoder(buffer.sample(16))  # adds causal embeddings, at the root and under "next"
    batch["reward_embedding"] = batch["embedding"]
    for part in (batch, batch["next"]):
        part["embedding"] = part["embedding"].detach()
        part["critic_embedding"] = torch.stack([part["embedding"]] * 2, -2)  # a row for each twin
    terms = sac(batch).update(dynamics(batch))
    sum(term for name, term in terms.items() if name.startswith("loss_")).backward()
    optimiser.step()
    optimiser.zero_grad()
    targets.step()
    reward_losses.append(terms["loss_reward"].item())
print(f"reward loss {reward_losses[0]:.2f} at first, {reward_losses[-1]:.2f} at the end")
