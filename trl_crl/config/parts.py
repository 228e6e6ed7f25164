"""Objects named by a `_target_`."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypedDict, get_args

from hydra.utils import get_object
from pydantic import ConfigDict, TypeAdapter, ValidationError

from trl_crl.config.schema import Part
from trl_crl.config.typed import unknown_key
from trl_crl.errors import ConfigError
from trl_crl.signatures import typed_parameters_of

if TYPE_CHECKING:
    import torch

    from trl_crl.agents import Agent, Scaling, Wiring
    from trl_crl.envs.tasks import Tasks
    from trl_crl.modules import Layout

# What a stored config may name without the user's leave. Nothing in these touches files or processes.
SAFE_PACKAGES = ("agents", "algorithms", "envs", "mitigations", "modules", "replay", "training.optimiser")
# Keys of a part's section on which the run itself acts.
RUN_KEYS = {"episodes_per_trial", "steps_per_task", "between", "held_out"}


class Context(TypedDict, total=False):
    """What the run offers to parts. A builder gets the entries that it takes by name, and no setting may."""

    seed: int  # Of a schedule's or a mitigation's own random stream.
    horizon: int  # Most steps in an episode.
    goal_radius: float | None
    # For an env.
    num_envs: int
    task_size: int  # Entries of a task.
    listed: Tasks  # Turns a task's vector back into its name or dict.
    reveal_task: bool  # True only for the oracle.
    compile: bool
    device: str
    dtype: torch.dtype
    # For an encoder: the widths of its inputs, and how many copies run side by side.
    observations: int
    actions: int
    copies: int
    # For an algorithm: the agent's sizes, and the settings under `sac`.
    layout: Layout
    gamma: float
    target_entropy: float | None
    alpha_init: float
    distinct_tasks: int  # How many the schedule has. For any agent but the oracle, it is 0.
    # For a conditioner, with `layout`.
    wiring: Wiring
    scaling: Scaling
    # For a sampler.
    items: int  # The most episodes that the buffer can hold.
    rest: Any  # The sampler of what is not recent, which one mixture hands to another.
    # For exploration.
    after: int  # Steps of scouting.
    discrete: bool
    # For a mitigation.
    agent: Agent
    key: str  # Its name among the mitigations.


@contextmanager
def blaming(section: str) -> Iterator[None]:
    """Our constructors start each ValueError with the argument's name, so this gives the whole key."""
    try:
        yield
    except ConfigError:
        raise
    except ValueError as error:
        raise ConfigError(f"{section}.{error}.") from None


def locate(part: Part, key: str, allowed: tuple[str, ...] | None = None) -> Callable[..., Any]:
    """The part's builder. With `allowed`, it must come from our own parts or from one of those modules."""
    return _imported(part.target, f"{key}._target_", allowed)


def _imported(path: str, key: str, allowed: tuple[str, ...] | None) -> Callable[..., Any]:
    ours = [f"trl_crl.{name}" for name in SAFE_PACKAGES]
    prefixes = ("",) if allowed is None else tuple(f"{name}." for name in (*ours, *allowed))
    refusal = ConfigError(
        f"{key} is {path}, which is not a part of trl_crl: importing it would run its code.\n"
        "If you trust it, name its module with --allow (allow=[...] from Python)."
    )
    if not f"{path}.".startswith(prefixes):
        raise refusal
    try:
        builder, cause = get_object(path), "it cannot be called"
    except (ImportError, ValueError) as error:
        builder, cause = None, repr(error.__cause__) if error.__cause__ else "write it as module.name"
    if not callable(builder):
        raise ConfigError(f"{key} must name an importable class or function, not {path}: {cause}.")
    # A path can start in our package and end at something that it merely imports.
    if not f"{getattr(builder, '__module__', '')}.".startswith(prefixes):
        raise refusal
    return builder


def checked_options(part: Part, key: str, allowed: tuple[str, ...] | None = None) -> dict[str, Any]:
    """The part's options, converted to the types that its builder declares."""
    parameters, takes_anything = _parameters(locate(part, key, allowed))
    own = {field.alias or name for name, field in type(part).model_fields.items()}
    settable = parameters.keys() - Context.__optional_keys__
    options = part.options
    for name, value in options.items():
        if name not in settable:
            if not takes_anything:
                raise unknown_key(f"{key}.{name}", settable | own)
        elif _names_function(parameters[name], value):
            _imported(value, f"{key}.{name}", allowed)
        elif (kind := parameters[name].annotation) is not inspect.Parameter.empty:
            adapter = TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True))
            try:
                options[name] = adapter.validate_python(value)
            except ValidationError as error:
                raise ConfigError(f"{key}.{name}={value}: {error.errors()[0]['msg']}.") from None
    for name in sorted(settable - own - options.keys()):
        if parameters[name].default is inspect.Parameter.empty:
            raise ConfigError(f"{key}.{name} is missing: {part.target} needs it.")
    return options


def build(part: Part, key: str, /, **supplied: Any) -> Any:
    """Calls the builder with the part's options, and what it takes of the section and of the `Context`."""
    builder = locate(part, key)
    takes, takes_anything = _parameters(builder)
    section = part.model_dump(exclude={"name", "target"})
    if section.get("goal_radius", 0) is None:
        del section["goal_radius"]  # The env may have a default.
    for name, value in part.options.items():
        if name in takes and _names_function(takes[name], value):
            section[name] = _imported(value, f"{key}.{name}", None)
    # A function's `**kwargs` may lead anywhere, so it gets the whole section.
    whole = section.keys() - RUN_KEYS
    wanted = {*takes, *(whole if takes_anything and not inspect.isclass(builder) else part.options)}
    with blaming(key):
        return builder(**{name: value for name, value in (section | supplied).items() if name in wanted})


def _names_function(parameter: inspect.Parameter, value: Any) -> bool:
    return isinstance(value, str) and Callable in (parameter.annotation, *get_args(parameter.annotation))


def _parameters(builder: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """The arguments that it takes by name, and whether it takes `**kwargs`, which go to its base."""
    functions = [builder]
    if inspect.isclass(builder):  # Its own signature can be that of its metaclass, as with TorchRL's envs.
        functions = [
            functools.partial(vars(base)["__init__"], None)
            for base in builder.__mro__
            if "__init__" in vars(base)
        ]
    named: dict[str, inspect.Parameter] = {}
    for depth, function in enumerate(functions):
        parameters = typed_parameters_of(function).values()
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                # What a base requires, the subclass may pass itself.
                named.setdefault(parameter.name, parameter.replace(default=None) if depth else parameter)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return named, depth > 0
    return named, True
