"""Fine-tuning, as the baseline that keeps nothing."""

from torch import Tensor

from trl_crl.agents import Agent
from trl_crl.mitigations.base import Mitigation
from trl_crl.replay import EpisodeBuffer


class FreshReplay(Mitigation):
    """Empties replay at the end of each task."""

    sees_boundaries = True

    def after_round(self, agent: Agent, buffer: EpisodeBuffer, slots: Tensor, task_ends: bool) -> None:
        if task_ends:
            buffer.empty()
