"""The parameters of users' functions, whose annotations may name what is imported only for type checking."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """With their annotations unevaluated where they cannot be."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def typed_parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """With every annotation evaluated, or else with none."""
    try:
        return inspect.signature(function, eval_str=True).parameters
    except NameError:
        return {name: each.replace(annotation=each.empty) for name, each in parameters_of(function).items()}
