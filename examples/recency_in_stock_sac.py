"""TorchRL's own SAC on Pendulum. Only the sampler is ours."""

import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import GymEnv
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SACLoss, SoftUpdate

from trl_crl.replay import recency_mixture

env = GymEnv("Pendulum-v1")
actor = ProbabilisticActor(
    TensorDictModule(
        nn.Sequential(MLP(3, 2, 2, 64), NormalParamExtractor()), ["observation"], ["loc", "scale"]
    ),
    ["loc", "scale"],
    spec=env.action_spec,
    distribution_class=TanhNormal,
    distribution_kwargs={"low": -2.0, "high": 2.0},
)
loss = SACLoss(actor, ValueOperator(MLP(3 + 1, 1, 2, 64), ["observation", "action"]))
optimiser, targets = torch.optim.Adam(loss.parameters(), 1e-3), SoftUpdate(loss, tau=0.02)

sampler = recency_mixture(beta=0.8, recent=200)  # 80% of each batch from the last 200 transitions
buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(10_000), sampler=sampler, batch_size=100)

for frames in Collector(env, actor, frames_per_batch=200, total_frames=600):
    buffer.extend(frames)
    for _ in range(10):
        terms = loss(buffer.sample())
        (terms["loss_actor"] + terms["loss_qvalue"] + terms["loss_alpha"]).backward()
        optimiser.step()
        optimiser.zero_grad()
        targets.step()
    print(f"{len(buffer)} frames, critic loss {terms['loss_qvalue']:.3f}")
