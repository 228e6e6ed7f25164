"""A batch of our envs under TorchRL's transforms and Collector, with one of our agents as the policy."""

from torchrl.collectors import Collector
from torchrl.envs import Compose, RewardSum, TransformedEnv

from trl_crl.agents import Agent, Policy, Role
from trl_crl.envs import Reacher, rotate

reacher = Reacher(num_envs=8)
reacher.set_task(rotate(reacher.goal_radius, tasks=8, episodes_per_task=1).goals)  # one goal for each env

policy = Policy(Agent(8, 2, roles=[Role(feeds=("actor", "critic"), trained_by=("critic",))]))
env = TransformedEnv(reacher, Compose(RewardSum(), policy.make_tensordict_primer()))

for frames in Collector(env, policy, frames_per_batch=8 * 50, total_frames=2 * 8 * 50):
    returns = frames["next", "episode_reward"][frames["next", "done"]]
    print(f"{len(returns)} episodes, mean return {returns.mean():.1f}")
