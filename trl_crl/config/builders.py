"""Builds the objects that a config describes. Nothing below this module sees a config."""

import functools
import math
from contextlib import ExitStack, closing
from typing import Literal

import gymnasium
import numpy as np
import torch
from torchrl.data import LazyMemmapStorage, LazyTensorStorage
from torchrl.data.replay_buffers import Sampler
from torchrl.envs import EnvBase

from trl_crl.agents import Agent, Exploration, Policy, Role, Scaling
from trl_crl.config.parts import blaming, build, locate
from trl_crl.config.schema import Config
from trl_crl.envs import Schedule, TaskEnv, as_task_env
from trl_crl.errors import ConfigError
from trl_crl.evaluation import Diagnostics
from trl_crl.hardware import has_fast_bf16
from trl_crl.mitigations import Mitigation
from trl_crl.randomness import seeded
from trl_crl.replay import EpisodeBuffer
from trl_crl.runs.directory import RunDirectory
from trl_crl.runs.monitors import ExternalLogger, Monitor, Progress
from trl_crl.training import Learner, Trainer
from trl_crl.training.assessor import Assessor

# Below this width, the casts to and from bf16 outweigh the products that they speed up.
BF16_MIN_WIDTH = 128
# The most simulators that an evaluation keeps of an env that is not natively batched.
MOST_COPIES = 32
STREAMS = ("weights", "training", "diagnostics", "schedule", "mitigation", "envs", "evaluation")


def stream_seed(config: Config, stream: str) -> int:
    return int(np.random.SeedSequence([config.seed, STREAMS.index(stream)]).generate_state(1)[0])


def sizes(env: TaskEnv) -> tuple[int, int]:
    """The widths of an observation and of an action."""
    return env.observation_spec["observation"].shape[-1], env.action_spec.shape[-1]


def precision(config: Config) -> Literal["fp32", "bf16"]:
    if config.precision != "auto":
        return config.precision
    device = torch.device(config.device)
    # On a GPU, networks of this size wait on kernel launches, and casts add more of those.
    pays = device.type == "cpu" and has_fast_bf16(device) and min(config.network.hidden) >= BF16_MIN_WIDTH
    return "bf16" if pays else "fp32"


def make_env(config: Config, num_envs: int) -> TaskEnv:
    supplied = {"reveal_task": config.agent.sees_task, "device": config.device, "compile": config.compile}
    task_size = make_schedule(config).goals.shape[-1]
    with seeded(stream_seed(config, "envs")):
        built = build(config.env, "env", num_envs=num_envs, task_size=task_size, **supplied)
    with ExitStack() as unless_sound:
        if isinstance(built, EnvBase | gymnasium.Env):
            unless_sound.callback(built.close)
        env = as_task_env(built, "env._target_ must build")
        wanted = num_envs, config.env.horizon, config.agent.sees_task
        if (env.batch_size[0], env.horizon, env.reveal_task) != wanted:
            raise ConfigError(
                f"env._target_={config.env.target} must take num_envs, horizon and reveal_task, "
                "and pass them on to TaskEnv."
            )
        if env.device.type != torch.device(config.device).type:
            env.to(config.device)
        unless_sound.pop_all()
    return env


def make_scoring_env(config: Config, episodes: int) -> TaskEnv:
    """An env to `evaluate` that many episodes in: all at once, or in turns if each needs a simulator."""
    turns = math.ceil(episodes / MOST_COPIES)
    env = make_env(config, math.ceil(episodes / turns))
    if turns == 1 or env.holds_copies:
        return env
    env.close()
    return make_env(config, episodes)


def make_schedule(config: Config) -> Schedule:
    seed = stream_seed(config, "schedule")
    return build(config.schedule, "schedule", goal_radius=config.env.goal_radius, seed=seed)


def task_scale(config: Config) -> float:
    """The typical size of a goal."""
    return config.env.goal_radius or float(make_schedule(config).goals.norm(dim=-1).max()) or 1.0


def make_exploration(config: Config) -> Exploration:
    return build(config.exploration, "exploration", after=config.agent.scout_steps)


def replay_episodes(config: Config, schedule: Schedule) -> int:
    capacity = config.replay.capacity
    return min(schedule.episodes, math.ceil(capacity / config.env.horizon)) if capacity else schedule.episodes


def make_buffer(config: Config, episodes: int, generator: torch.Generator) -> EpisodeBuffer:
    replay = config.replay

    def sampler(beta: float) -> Sampler:
        return build(replay, "replay", beta=beta, horizon=config.env.horizon, items=episodes)

    in_memory = replay.storage == "memory"
    return EpisodeBuffer(
        storage=LazyTensorStorage(episodes, device=config.device)
        if in_memory
        else LazyMemmapStorage(episodes),
        sampler=sampler(replay.beta),
        loss_samplers={} if replay.dynamics_beta is None else {"dynamics": sampler(replay.dynamics_beta)},
        generator=generator,
    )


def make_roles(config: Config) -> list[Role]:
    """The agent's encoders. Dynamics heads that only a mitigation needs read the actor's, and train none."""
    encoders = config.agent.encoders
    fed = {network for role in encoders.values() for network in role.feeds}
    classes = [locate(part, f"mitigation.{name}") for name, part in config.mitigation.items()]
    lacking = sorted({network for kind in classes for network in getattr(kind, "needs", ())} - fed)
    roles = []
    for name, role in encoders.items():
        feeds = [*role.feeds, *(lacking if "actor" in role.feeds else [])]
        with blaming(f"agent.encoders.{name}"):
            roles.append(Role(tuple(feeds), tuple(role.trained_by), role.per_critic))
    return roles


def make_agent(config: Config, env: TaskEnv) -> Agent:
    agent, (observations, actions) = config.agent, sizes(env)
    if isinstance(config.scaling.observation, list) and len(config.scaling.observation) != observations:
        raise ConfigError(f"scaling.observation must be one number, or {observations} of them.")
    with torch.random.fork_rng(devices=[]), blaming("agent"):
        torch.default_generator.manual_seed(stream_seed(config, "weights"))
        return Agent(
            observations,
            actions,
            roles=make_roles(config),
            make_encoder=functools.partial(build, agent.encoder, "agent.encoder"),
            task_size=env.task_size if agent.sees_task else 0,
            scaling=Scaling(**dict(config.scaling), task=task_scale(config)),
            **dict(config.network),
            **config.sac.model_dump(include={"gamma", "target_entropy", "alpha_init"}),
            **agent.model_dump(
                include={"kl_weight", "min_std", "sample_embedding", "scout_steps", "standardise"}
            ),
        ).to(config.device)


def make_mitigations(config: Config, agent: Agent) -> dict[str, Mitigation]:
    seed = stream_seed(config, "mitigation")
    return {
        name: build(part, f"mitigation.{name}", agent=agent, seed=seed, key=name).to(config.device)
        for name, part in config.mitigation.items()
    }


def make_trainer(config: Config, *, in_sweep: bool = False) -> Trainer:
    with ExitStack() as unless_built:
        trainer = _make_trainer(config, in_sweep, unless_built)
        unless_built.pop_all()
    return trainer


def _make_trainer(config: Config, in_sweep: bool, envs: ExitStack) -> Trainer:
    run, schedule = RunDirectory(config.path), make_schedule(config)
    if len(run.tables().get("tasks", "").splitlines()[1:]) > len(schedule.goals):
        schedule = schedule.unmerged()
    env, tasks = envs.enter_context(closing(make_env(config, config.train.num_envs))), len(schedule.goals)
    agent = make_agent(config, env)
    generator = torch.Generator(config.device).manual_seed(stream_seed(config, "training"))
    learner = Learner(
        agent,
        make_buffer(config, replay_episodes(config, schedule), generator),
        generator,
        batch_size=config.train.batch_size,
        steps_per_sample=config.train.steps_per_sample,
        lr=dict.fromkeys(agent.parameter_groups(), config.sac.lr)
        | {"encoder": config.agent.encoder_lr or config.sac.lr},
        tau=config.sac.tau,
        compile=config.compile,
        precision=precision(config),
        mitigations=make_mitigations(config, agent),
    )

    evaluation, diagnostics = config.evaluation, None
    if agent.encoder:
        episodes = evaluation.diagnostic_episodes
        probing_env = envs.enter_context(closing(make_scoring_env(config, tasks * episodes)))
        seed = stream_seed(config, "diagnostics")
        diagnostics = Diagnostics(
            agent, probing_env, schedule.goals, seed, evaluation.drift_episodes, episodes
        )
    assessor = Assessor(
        Policy(agent, compile=config.compile),
        envs.enter_context(closing(make_scoring_env(config, tasks * evaluation.episodes))),
        schedule,
        run,
        diagnostics,
        evaluation.every,
        stream_seed(config, "evaluation"),
        evaluation.episodes,
    )

    monitors: list[Monitor] = []
    if config.progress:
        label = f"{run.path}: " if in_sweep else ""
        monitors.append(Progress(schedule.episodes, schedule.episodes_per_task, label, bar=not in_sweep))
    if config.logger != "none":
        monitors.append(ExternalLogger(config.logger, run.path, config.plain()))
    return Trainer(
        env,
        schedule,
        learner,
        assessor,
        run,
        updates_per_episode=config.train.updates_per_episode,
        exploration=make_exploration(config),
        monitors=monitors,
        checkpoint_seconds=config.checkpoint_seconds,
        seed=stream_seed(config, "envs"),
    )
