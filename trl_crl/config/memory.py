"""Refuses sizes that cannot fit. The estimates are lower bounds, so nothing that fits is refused."""

import itertools
import math

import psutil
import torch

from trl_crl.config.problem import make_clock, sizes
from trl_crl.config.schema import Config
from trl_crl.envs import Schedule, TaskEnv
from trl_crl.errors import ConfigError
from trl_crl.evaluation import evaluate

FLOAT_BYTES, LONGEST_SAMPLE = 4, 10_000


def check_memory(config: Config, env: TaskEnv, schedule: Schedule) -> None:
    device = torch.device(config.device)
    have = (
        torch.cuda.get_device_properties(device).total_memory
        if device.type == "cuda"
        else psutil.virtual_memory().total
    )
    observations, actions = sizes(env)
    transition = 2 * observations + actions + 1
    horizon, hidden, train, encoder = (
        config.horizon,
        config.network.hidden,
        config.train,
        config.agent.encoder,
    )
    state = len(config.agent.encoders) * encoder.hidden
    weights = sum(a * b for a, b in itertools.pairwise([observations, *hidden]))
    episode = horizon * transition
    total, capacity = make_clock(config, schedule).ends[-1], config.replay.capacity or math.inf
    budget = config.schedule.steps_per_task
    played = total if budget else total * horizon
    if (
        not budget
        and 2 * FLOAT_BYTES * min(played, capacity) * transition > have
        and horizon <= LONGEST_SAMPLE
    ):
        played = total * int(evaluate(env, None, schedule.goals[:1]).lengths)  # Episodes may end early.
    read = config.context * (2 * train.steps_per_sample if encoder.sliding else 1)
    stored, tasks = min(played, capacity) * (config.replay.storage == "memory"), len(schedule.goals)
    critics, evaluation = config.network.critics, config.evaluation
    floats = {
        # Growing holds the old columns beside the new for a moment.
        "replay.capacity (or schedule.episodes_per_task)": 2 * stored * transition,
        # The actor and each critic have a gradient, two moments and a learning rate.
        "network.hidden" if critics < 100 else "network.critics": 5 * (1 + critics) * weights,
        "agent.encoder.hidden": 20 * state * encoder.hidden,
        "agent.encoder.embedding": 5 * state * encoder.embedding,
        "train.batch_size": train.batch_size * (6 * sum(hidden) + 8 * state * read // train.steps_per_sample),
        "train.num_envs (or env.horizon)": 2 * train.num_envs * episode,
        "schedule.tasks (or evaluation.episodes)": 2 * tasks * evaluation.episodes * episode,
        "evaluation.diagnostic_episodes": 4 * tasks * evaluation.diagnostic_episodes * config.context * state,
    }
    need = FLOAT_BYTES * sum(floats.values())
    if need > have:
        key = max(floats, key=floats.__getitem__)
        raise ConfigError(
            f"{key} is too large: this run needs over {need / 1e9:,.0f} GB, "
            f"and {device} has {have / 1e9:.0f} GB."
        )
