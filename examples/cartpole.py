"""CartPole with its velocities hidden, which only an agent with a memory can balance."""

import gymnasium
from gymnasium.wrappers import TransformObservation


def positions_only():
    env = gymnasium.make("CartPole-v1")
    space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return TransformObservation(env, lambda observation: observation[::2], space)


def set_length(env, task):
    pole = env.unwrapped
    pole.length, pole.polemass_length = task[0], pole.masspole * task[0]
