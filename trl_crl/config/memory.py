"""Refuses sizes that cannot fit. The estimates are lower bounds, so nothing that fits is refused."""

import itertools

import psutil
import torch

from trl_crl.config.builders import replay_episodes, sizes
from trl_crl.config.schema import Config
from trl_crl.envs import Schedule, TaskEnv
from trl_crl.errors import ConfigError

FLOAT_BYTES = 4


def check_memory(config: Config, env: TaskEnv, schedule: Schedule) -> None:
    observations, actions = sizes(env)
    transition = 2 * observations + actions + 1
    horizon, hidden, train, encoder = (
        config.env.horizon,
        config.network.hidden,
        config.train,
        config.agent.encoder,
    )
    state = len(config.agent.encoders) * encoder.hidden
    weights = sum(a * b for a, b in itertools.pairwise([observations, *hidden]))
    episode = horizon * transition
    # A save holds two more copies of the replay for a moment.
    replay_copies = 3 if config.replay.storage == "memory" else 2
    floats = {
        "replay.capacity (or schedule.episodes_per_task)": replay_copies
        * replay_episodes(config, schedule)
        * horizon
        * transition,
        # Three networks, each with a gradient, two moments and a learning rate.
        "network.hidden": 15 * weights,
        "agent.encoder.hidden": 20 * state * encoder.hidden,
        "agent.encoder.embedding": 5 * state * encoder.embedding,
        "train.batch_size": train.batch_size
        * (6 * sum(hidden) + 8 * state * encoder.context // train.steps_per_sample),
        "train.num_envs (or env.horizon)": 2 * train.num_envs * episode,
        "schedule.tasks (or evaluation.episodes)": 2
        * len(schedule.goals)
        * config.evaluation.episodes
        * episode,
        "evaluation.diagnostic_episodes": 4
        * len(schedule.goals)
        * config.evaluation.diagnostic_episodes
        * encoder.context
        * state,
    }
    device = torch.device(config.device)
    have = (
        torch.cuda.get_device_properties(device).total_memory
        if device.type == "cuda"
        else psutil.virtual_memory().total
    )
    need = FLOAT_BYTES * sum(floats.values())
    if need > have:
        key = max(floats, key=floats.__getitem__)
        raise ConfigError(
            f"{key} is too large: this run needs over {need / 1e9:,.0f} GB, "
            f"and {device} has {have / 1e9:.0f} GB."
        )
