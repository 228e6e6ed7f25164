"""Every setting, with its type, range and unit. The defaults are in configs/."""

import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from trl_crl.runs.format import MACHINE_KEYS, without_implied

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Deviation = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Network = Literal["actor", "critic", "reward", "transition"]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Budget = Count | Annotated[list[Count], Field(min_length=1)] | None
TaskList = Annotated[
    list[float] | list[list[float]] | list[str] | list[dict[str, Any]], Field(union_mode="left_to_right")
]
Auto = Annotated[Literal["auto"], AnyCase]


def about(text: str, **limits: Any) -> Any:
    return Field(description=text, **limits)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Part(Section):
    """A replaceable object. Keys other than its own are arguments of its `_target_`."""

    model_config = ConfigDict(extra="allow")
    name: str = about("a label for results")
    target: str = about("the class or function that builds it", alias="_target_")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class EnvConfig(Part):
    horizon: Count = about("most steps in an episode")
    episodes_per_trial: Count = about(
        "episodes in a row that share a task and the agent's memory, and are counted and scored as one"
    )
    goal_radius: Positive | None = about(
        "radius of the circle of goals, in the env's units; without one, schedule.tasks lists them"
    )


class ScheduleConfig(Part):
    episodes_per_task: Budget = about("episodes of each task, at least 1; or a list, with a number for each")
    steps_per_task: Budget = about("env steps in place of those episodes, likewise; or null")
    between: list[float] | list[list[float]] | None = about(
        "the lowest and the highest task, such as [0,3]; a count of tasks is drawn at random between them"
    )
    held_out: Annotated[int, Field(ge=0)] | TaskList = about(
        "tasks that are evaluated but never trained on: a list, or how many more to draw"
    )


class NoiseConfig(Section):
    reward: Deviation = about("deviation of Gaussian noise on each reward, in the env's units")
    observation: Deviation | list[Deviation] = about("the same on the observation, or on each of its entries")
    action: Deviation = about(
        "the same on actions in [-1, 1]; if they are discrete, the chance of a random one"
    )
    silent_steps: int = about("steps at the start of each episode whose reward is 0", ge=0)


class StartConfig(Section):
    run: str | None = about("a run to start from, or the folder of its seeds; null starts afresh")
    keep: Literal["weights", "replay", "progress"] = about(
        "weights; replay, for its episodes too; or progress, to go on with the tasks added after its own"
    )


class OptimiserConfig(Part):
    max_norm: Positive | None = about("the length to which each network's gradient is clipped; null does not")


class ReplayConfig(Part):
    beta: Share = about("share of each batch from recent data, 0 to 1")
    recent: Count = about("size of the recency window (or its half-life), in transitions")
    capacity: Count | None = about("size of the whole buffer, in transitions; null fits the whole run")
    dynamics_beta: Share | None = about(
        "beta of a separate batch for the dynamics loss; null shares SAC's batch"
    )
    storage: Literal["memory", "memmap"] = about("where episodes are kept: memory or memmap")


class EncoderConfig(Part):
    context: Count | None = about("the paper's K: how many steps are read, at most the horizon; null is all")
    sliding: bool = about("whether those are the episode's latest steps, or its first")
    hidden: Count = about("units of the encoder and of the layer after it")
    embedding: Count = about("size of each encoder's embedding")
    variational: bool = about("whether the embedding is a Gaussian or a point")
    leak: Share = about("slope below zero of the ReLUs after the encoder, 0 to 1; plain ones can die")


class RoleConfig(Section):
    feeds: list[Network] = about("networks that see this encoder: actor, critic, reward, transition")
    trained_by: list[Network] = about("those of them whose loss trains it")
    per_critic: bool = about("whether each critic has its own copy", default=False)


class AgentConfig(Section):
    name: str = about("a label for results")
    sees_task: bool = about("whether the agent is given the goal, as only the oracle is")
    encoders: dict[str, RoleConfig] = about(
        "the encoders by name, each with feeds, trained_by and per_critic"
    )
    encoder: EncoderConfig = about("settings that all its encoders share")
    encoder_lr: Positive | None = about("the learning rate for the encoders, above 0; null is sac.lr")
    kl_weight: float = about("weight of the KL term, at least 0", ge=0)
    min_std: Positive = about("least standard deviation of the dynamics heads, in scaled units")
    sample_embedding: bool = about("whether SAC gets samples of a variational embedding, or its mean")
    scout_steps: int = about("fixed actions that open every episode, 0 to the horizon", ge=0)
    standardise: Positive | None = about(
        "standardise the encoders' inputs step by step, with this least deviation; null does not"
    )
    conditioner: Part | None = about(
        "in place of encoders, what tells the networks of the task: a name, a _target_ and its arguments"
    )


class ScalingConfig(Section):
    observation: Positive | list[Positive] | Auto = about(
        "typical size of the observation, or of each of its entries; auto fits a centre and size for each"
    )
    action: Positive = about("typical size of an action")
    reward: Positive | Auto = about("typical size of a reward; auto fits a centre and size")
    task: Positive | None = about("typical size of a task, for the oracle; null is the radius or the longest")


class NetworkConfig(Section):
    hidden: list[Count] = about(
        "widths of the actor, critics and dynamics heads, such as [256,256]", min_length=1
    )
    layer_norm: bool = about("whether each hidden layer is normalised")
    critics: Count = about("how many critics there are; targets take the lowest")


class SACConfig(Section):
    gamma: float = about("discount, at least 0 and below 1", ge=0, lt=1)
    tau: float = about("Polyak step of the targets at each update, above 0 and at most 1", gt=0, le=1)
    lr: Positive = about("the learning rate, above 0")
    alpha_init: Positive = about("the first temperature, above 0")
    target_entropy: float | None = about(
        "in nats; null is algorithm.entropy_per_action for each action, or half of log(choices) if discrete"
    )


class TrainConfig(Section):
    batch_size: Count = about("transitions in an update, at least 1")
    steps_per_sample: Count = about("transitions that a recurrent agent takes from each sampled episode")
    updates_per_episode: Positive | None = about(
        "updates for each episode, above 0; null is one for each step"
    )
    updates_per_step: Positive | None = about(
        "updates for each env step, in place of updates_per_episode; or null"
    )
    warmup_steps: int = about("env steps that the first updates wait for, up to a tenth of the run", ge=0)
    cooldown: Share = about(
        "the last share of the run, 0 to 1, in which the learning rates fall steadily to 0"
    )
    num_envs: Count = about(
        "most episodes collected at once; fewer if that makes them divide a task's episodes"
    )


class EvaluationConfig(Section):
    every: Count = about("tasks between evaluations")
    episodes: Count = about("episodes of each task in an evaluation, at least 1")
    within_task: int = about(
        "evenly spaced evaluations of each task while it trains, 0 to 1000", ge=0, le=1000
    )
    diagnostic_episodes: int = about("sampled episodes of each task for the diagnostics, at least 2", ge=2)
    drift_episodes: Count = about("training episodes over which drift is measured")


class Config(Section):
    seed: int = about("a whole number from 0 to 2^32 - 1", ge=0, lt=2**32)
    env: EnvConfig
    noise: NoiseConfig
    schedule: ScheduleConfig
    agent: AgentConfig
    replay: ReplayConfig
    exploration: Part
    mitigation: dict[str, Part] = about("the mitigations in use, by name")
    scaling: ScalingConfig
    network: NetworkConfig
    algorithm: Part
    optimiser: OptimiserConfig
    sac: SACConfig
    train: TrainConfig
    evaluation: EvaluationConfig
    start_from: StartConfig
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = about("auto, fp32 or bf16")
    run_dir: str | None = about("the run's directory; null names one under runs_root after the config")
    runs_root: str = about("the folder of runs that have no run_dir")
    device: Annotated[str, AnyCase] = about("cpu, cuda or cuda:N")
    threads: Count = about("CPU threads of one run, 1 to 1024", le=1024)
    workers: Count | None = about("runs at once in a local sweep; null uses every core")
    compile: bool = about("true or false")
    checkpoint_seconds: float = about(
        "seconds between checkpoints; 0 saves after every batch of episodes", ge=0
    )
    logger: Annotated[Literal["none", "tensorboard", "wandb"], AnyCase] = about("none, tensorboard or wandb")
    progress: bool = about("whether to show progress")
    report: bool = about("whether a finished run writes its own report")

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    @property
    def horizon(self) -> int:
        """The most steps for which an agent keeps its memory."""
        return self.env.horizon * self.env.episodes_per_trial

    @property
    def context(self) -> int:
        return self.agent.encoder.context or self.horizon

    @property
    def path(self) -> Path:
        """Seeds of one experiment share a parent folder, which no other experiment does."""
        if self.run_dir is not None:
            return Path(self.run_dir).expanduser()
        settings = without_implied(self.plain())
        experiment = {key: value for key, value in settings.items() if key not in ("seed", *MACHINE_KEYS)}
        digest = hashlib.sha256(json.dumps(experiment, sort_keys=True).encode()).hexdigest()[:10]
        label = "".join(c if c.isalnum() or c in "-_" else "_" for c in f"{self.env.name}-{self.agent.name}")
        return Path(self.runs_root).expanduser() / f"{label}-{digest}" / f"seed{self.seed}"


def parts_of(section: Section | dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Part]]:
    """Every part within a config, with its dotted key."""
    for name, value in dict(section).items():
        if isinstance(value, Part):
            yield f"{prefix}{name}", value
        elif isinstance(value, Section | dict):
            yield from parts_of(value, f"{prefix}{name}.")


@functools.cache
def described_keys(section: type[BaseModel] = Config, prefix: str = "") -> dict[str, str]:
    described: dict[str, str] = {}
    for name, field in section.model_fields.items():
        key = prefix + (field.alias or name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            described |= described_keys(field.annotation, f"{key}.")
        else:
            described[key] = field.description or ""
    return described
