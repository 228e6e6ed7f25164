"""Builds the agent that a config describes, and what trains it. Nothing below this package sees a config."""

import logging
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, Literal

import torch
from torchrl.data.replay_buffers import Sampler

from trl_crl.agents import (
    Agent,
    Conditioner,
    Dynamics,
    EncodedHistory,
    Exploration,
    GivenTask,
    Normaliser,
    Policy,
    RewardNormaliser,
    Role,
    Scaling,
    Wiring,
)
from trl_crl.algorithms import Algorithm
from trl_crl.compiler import can_compile
from trl_crl.config.parts import blaming, build, locate
from trl_crl.config.problem import (
    held_out_goals,
    make_clock,
    make_env,
    make_schedule,
    make_scoring_env,
    schedule_of_run,
    sizes,
    stream_seed,
    task_scale,
)
from trl_crl.config.schema import Config, Part
from trl_crl.envs import Schedule, TaskEnv
from trl_crl.errors import ConfigError
from trl_crl.evaluation import Diagnostics
from trl_crl.hardware import has_fast_bf16, has_own_bf16
from trl_crl.mitigations import Mitigation
from trl_crl.modules import Layout
from trl_crl.randomness import seeded
from trl_crl.replay import EpisodeBuffer, EpisodeStorage
from trl_crl.runs.directory import RunDirectory
from trl_crl.runs.monitors import ExternalLogger, Monitor, Progress
from trl_crl.training import EpisodeCollector, Learner, Optimiser, Trainer
from trl_crl.training.assessor import Assessor
from trl_crl.training.clock import round_size

# The widths from which bf16 saves more than it costs: in our own products, and in oneDNN's.
OWN_BF16_WIDTH, LIBRARY_BF16_WIDTH = 64, 256
log = logging.getLogger(__name__)


def precision(config: Config) -> Literal["fp32", "bf16"]:
    if config.precision != "auto":
        return config.precision
    device = torch.device(config.device)
    least = (
        OWN_BF16_WIDTH
        if config.compile and has_own_bf16(config.threads) and can_compile()
        else LIBRARY_BF16_WIDTH
    )
    # On a GPU, networks of this size wait on kernel launches, and casts add more of those.
    pays = device.type == "cpu" and has_fast_bf16(device) and min(config.network.hidden) >= least
    return "bf16" if pays else "fp32"


def make_exploration(config: Config, env: TaskEnv) -> Exploration:
    return build(config.exploration, "exploration", after=config.agent.scout_steps, discrete=env.discrete)


def replay_episodes(config: Config, schedule: Schedule) -> int:
    """The most episodes that replay can come to hold, which is when each has one step."""
    clock = make_clock(config, schedule)
    played = clock.ends[-1] + config.train.num_envs * (clock.unit == "step")
    if config.start_from.keep == "replay" and config.replay.capacity:
        return config.replay.capacity
    return min(played, config.replay.capacity or played)


def make_buffer(config: Config, episodes: int, generator: torch.Generator) -> EpisodeBuffer:
    replay, horizon = config.replay, config.horizon

    def sampler(beta: float) -> Sampler:
        return build(replay, "replay", beta=beta, horizon=horizon, items=episodes)

    buffer = EpisodeBuffer(
        storage=EpisodeStorage(
            horizon, replay.capacity, device=config.device, memmap=replay.storage == "memmap"
        ),
        sampler=sampler(replay.beta),
        loss_samplers={} if replay.dynamics_beta is None else {"dynamics": sampler(replay.dynamics_beta)},
        generator=generator,
    )
    if buffer.is_prioritised and config.device != "cpu":
        raise ConfigError(f"replay={replay.name} keeps its priorities on the CPU, and needs device=cpu.")
    if buffer.is_prioritised and config.start_from.keep == "replay" and not replay.capacity:
        raise ConfigError(f"replay={replay.name} needs a replay.capacity, to take in another run's episodes.")
    return buffer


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


def make_scaling(config: Config, observations: int) -> Scaling:
    observation, reward = config.scaling.observation, config.scaling.reward
    if isinstance(observation, list) and len(observation) != observations:
        raise ConfigError(f"scaling.observation must be auto, one number, or {observations} of them.")
    return Scaling(
        Normaliser(observations) if observation == "auto" else observation,
        config.scaling.action,
        RewardNormaliser(config.sac.gamma) if reward == "auto" else reward,
        task_scale(config),
    )


def make_agent(config: Config, env: TaskEnv) -> Agent:
    agent, (observations, actions), roles = config.agent, sizes(env), make_roles(config)
    conditioner: Any = partial(GivenTask, task_size=env.task_size) if agent.sees_task else None
    if agent.conditioner:
        conditioner = partial(_conditioner, agent.conditioner)
    elif roles and not agent.sees_task:
        conditioner = partial(
            EncodedHistory,
            make_encoder=partial(build, agent.encoder, "agent.encoder", context=config.context),
            sliding=agent.encoder.sliding,
            **agent.model_dump(include={"sample_embedding", "scout_steps", "standardise"}),
        )
    shared = config.sac.model_dump(exclude={"lr", "tau"})
    shared["distinct_tasks"] = len(make_schedule(config).goals) if agent.sees_task else 0
    modelled = any({"reward", "transition"} & set(role.feeds) for role in roles)
    with seeded(stream_seed(config, "weights")), blaming("agent"):
        return Agent(
            observations,
            actions,
            roles=roles,
            scaling=make_scaling(config, observations),
            conditioner=conditioner,
            algorithm=lambda layout: _built(
                Algorithm, config.algorithm, "algorithm", layout=layout, **shared
            ),
            objectives={"dynamics": partial(Dynamics, kl_weight=agent.kl_weight, min_std=agent.min_std)}
            if modelled
            else {},
            discrete=env.discrete,
            **dict(config.network),
        ).to(config.device)


def _conditioner(part: Part, layout: Layout, wiring: Wiring, scaling: Scaling) -> Conditioner:
    return _built(Conditioner, part, "agent.conditioner", layout=layout, wiring=wiring, scaling=scaling)


def make_learner(config: Config, agent: Agent, episodes: int) -> Learner:
    """`episodes` is the most that its replay will hold."""
    generator = torch.Generator(config.device).manual_seed(stream_seed(config, "training"))
    with seeded(seed := stream_seed(config, "mitigation")):
        mitigations = {
            name: _built(Mitigation, part, f"mitigation.{name}", agent=agent, seed=seed, key=name).to(
                config.device
            )
            for name, part in config.mitigation.items()
        }
    optimiser = _built(Optimiser, config.optimiser, "optimiser")
    optimiser.max_norm = config.optimiser.max_norm or optimiser.max_norm  # Its constructor need not take it.
    return Learner(
        agent,
        make_buffer(config, episodes, generator),
        generator,
        batch_size=config.train.batch_size,
        steps_per_sample=config.train.steps_per_sample,
        lr={"actor": config.sac.lr}
        | dict.fromkeys(agent.conditioner.parameter_groups(), config.agent.encoder_lr or config.sac.lr),
        tau=config.sac.tau,
        optimiser=optimiser,
        compile=config.compile,
        precision=precision(config),
        mitigations=mitigations,
    )


def _built(kind: Any, part: Part, section: str, /, **supplied: Any) -> Any:
    if not isinstance(built := build(part, section, **supplied), kind):
        raise ConfigError(f"{section}._target_ must build a {kind.__name__}, not {type(built).__name__}.")
    return built


def make_trainer(config: Config, *, label: str = "") -> Trainer:
    with ExitStack() as unless_built:
        trainer = _make_trainer(config, label, unless_built)
        unless_built.pop_all()
    return trainer


def _make_trainer(config: Config, label: str, envs: ExitStack) -> Trainer:
    run, schedule = RunDirectory(config.path), schedule_of_run(config, config.path)
    train, clock = config.train, make_clock(config, schedule)
    # A stored run goes on in the rounds that it began with.
    as_given = clock.unit == "step" or run.began_in_format_1
    num_envs = train.num_envs if as_given else round_size(train.num_envs, *clock.budgets)
    if num_envs < min(train.num_envs, *clock.budgets):
        log.info("Collecting %d episodes at once, so that rounds divide each task's.", num_envs)
    env, tasks = envs.enter_context(closing(make_env(config, num_envs))), len(schedule.goals)
    agent = make_agent(config, env)
    learner = make_learner(config, agent, replay_episodes(config, schedule))
    policy = Policy(agent, generator=learner.generator, compile=learner.compiled)

    evaluation, diagnostics = config.evaluation, None
    if agent.encoder:
        episodes = evaluation.diagnostic_episodes
        probing_env = envs.enter_context(closing(make_scoring_env(config, tasks * episodes)))
        seed = stream_seed(config, "diagnostics")
        diagnostics = Diagnostics(
            agent,
            probing_env,
            schedule.goals,
            seed,
            evaluation.drift_episodes,
            episodes,
            compile=config.compile,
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
        held_out_goals(config),
        evaluation.within_task,
        agent,
    )

    monitors: list[Monitor] = []
    if config.progress:
        monitors.append(Progress(clock.ends, clock.unit, label and f"{label}: ", bar=not label))
    if config.logger != "none":
        monitors.append(ExternalLogger(config.logger, run.path, config.plain()))
    per_step = train.updates_per_step or float(train.updates_per_episode is None)
    return Trainer(
        EpisodeCollector(env, policy, make_exploration(config, env)),
        clock,
        learner,
        assessor,
        run,
        updates_per_episode=0.0 if per_step else train.updates_per_episode or 0.0,
        updates_per_step=per_step,
        warmup_steps=train.warmup_steps,
        cooldown=train.cooldown,
        monitors=monitors,
        checkpoint_seconds=config.checkpoint_seconds,
        seeds=(stream_seed(config, "envs"), stream_seed(config, "parts")),
    )
