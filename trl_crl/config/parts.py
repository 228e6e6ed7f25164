"""Objects named by a `_target_`."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, get_args

from hydra.utils import get_object
from pydantic import ConfigDict, TypeAdapter, ValidationError

from trl_crl.config.schema import Part
from trl_crl.config.typed import unknown_key
from trl_crl.errors import ConfigError

# Arguments that the run supplies to any part that takes them.
SUPPLIED = (
    "num_envs", "reveal_task", "compile", "device", "dtype", "seed", "goal_radius", "horizon",
    "items", "rest", "observations", "actions", "copies", "agent", "key", "after", "task_size",
)  # fmt: skip
# What a stored config may name without the user's leave. Nothing in these touches files or processes.
SAFE_MODULES = tuple(f"trl_crl.{name}." for name in ("agents", "envs", "mitigations", "modules", "replay"))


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
    prefixes = ("",) if allowed is None else (*SAFE_MODULES, *(f"{module}." for module in allowed))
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
    parameters = _parameters(locate(part, key, allowed))
    takes_anything = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    own = {field.alias or name for name, field in type(part).model_fields.items()}
    settable = parameters.keys() - set(SUPPLIED)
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
        parameter = parameters[name]
        if parameter.default is parameter.empty and parameter.kind not in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        ):
            raise ConfigError(f"{key}.{name} is missing: {part.target} needs it.")
    return options


def build(part: Part, key: str, /, **supplied: Any) -> Any:
    builder = locate(part, key)
    offered = {**part.model_dump(exclude={"name", "target"}), **supplied}
    takes = _parameters(builder)
    for name, value in part.options.items():
        if name in takes and _names_function(takes[name], value):
            offered[name] = _imported(value, f"{key}.{name}", None)
    with blaming(key):
        return builder(
            **{name: value for name, value in offered.items() if name in takes or name in part.options}
        )


def _names_function(parameter: inspect.Parameter, value: Any) -> bool:
    return isinstance(value, str) and Callable in (parameter.annotation, *get_args(parameter.annotation))


def _parameters(builder: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    # A class's own signature can be that of its metaclass, as with TorchRL's envs.
    function = functools.partial(builder.__init__, None) if inspect.isclass(builder) else builder
    return inspect.signature(function, eval_str=True).parameters
