"""All trained parameters as views of one vector, so that the optimiser and the targets are one pass each."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trl_crl.compiler import gradient_hooks
from trl_crl.errors import ConfigError
from trl_crl.hooks import Groups


class FlatWeights:
    """The parameters of `groups`, end to end in `vector`. One that is in several counts in its first."""

    def __init__(self, groups: Groups) -> None:
        self.groups: Groups = {}
        self._starts: dict[int, int] = {}
        end, dtype = 0, torch.float32
        for group, members in groups.items():
            for name, parameter in members.items():
                if self.groups and parameter.dtype != dtype:
                    raise ConfigError(f"{group}.{name} must be {dtype}, as the other parameters are.")
                dtype = parameter.dtype
                if self._starts.setdefault(id(parameter), end) == end and parameter.numel():
                    self.groups.setdefault(group, {})[name] = parameter
                    end += parameter.numel()
        self.parameters = [parameter for members in self.groups.values() for parameter in members.values()]
        flat = [parameter.detach().flatten() for parameter in self.parameters]
        self.vector = torch.cat(flat) if flat else torch.zeros(0)
        self._views = self._cut(self.vector)
        self.gather()

    def gather(self) -> None:
        """Bring back any parameter that was given other memory, as `parameter.data = ...` does."""
        for parameter, view in zip(self.parameters, self._views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.detach())

    def split(self, vector: Tensor) -> Groups:
        """A vector like the weights, by group and name."""
        parts = iter(self._cut(vector))
        return {group: {name: next(parts) for name in members} for group, members in self.groups.items()}

    def join(self, groups: Groups) -> Tensor:
        return torch.cat(
            [groups[group][name].flatten() for group in self.groups for name in self.groups[group]]
        )

    def select(self, parameters: Sequence[Tensor]) -> Tensor:
        """The values of some of the parameters, end to end."""
        spans: list[list[int]] = []
        for parameter in parameters:
            start = self._starts[id(parameter)]
            if not spans or spans[-1][1] != start:
                spans.append([start, start])
            spans[-1][1] += parameter.numel()
        parts = [self.vector[start:end] for start, end in spans]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def holds(self) -> list[list[int] | bool]:
        """For each parameter, True if it is frozen, or else its hooks, which may mask its gradient."""
        return [not part.requires_grad or gradient_hooks(part) for part in self.parameters]

    def _cut(self, vector: Tensor) -> list[Tensor]:
        parts = vector.split([parameter.numel() for parameter in self.parameters]) if self.parameters else ()
        return [part.view_as(parameter) for part, parameter in zip(parts, self.parameters, strict=True)]
