"""python deploy.py RUN_DIR: a run of pendulum.yaml, in a plain Gymnasium loop."""

import sys

import gymnasium

from trl_crl.api import load_run

run = load_run(sys.argv[1], allow=["pendulum"])
env = gymnasium.make("Pendulum-v1", g=8.0)

observation, _ = env.reset(seed=0)
reward, total, done = None, 0.0, False  # A reward of None starts an episode.
while not done:
    observation, reward, terminated, truncated, _ = env.step(run.predict(observation, reward))
    total, done = total + reward, terminated or truncated
print(f"Return: {total:.0f}")
