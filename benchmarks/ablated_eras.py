"""`retain`'s conditioner, less one part in each class, for retain_parts.yaml."""

from torch import Tensor

from trl_crl.agents import Agent, BelievedEra
from trl_crl.hooks import Groups
from trl_crl.modules.outcomes import OutcomeModel
from trl_crl.replay import EpisodeBuffer


class WithoutClock(BelievedEra):
    def _earliness(self, step: Tensor) -> Tensor:
        return 0 * super()._earliness(step)


class EveryOutput(BelievedEra):
    def review(self, agent: Agent, buffer: EpisodeBuffer) -> None:
        super().review(agent, buffer)
        for model in self.models:
            model.relevance.fill_(1)


class RandomCodes(BelievedEra):
    def _begin(self, era: int, like: int) -> None:
        super()._begin(era, like)
        self.codes[era].normal_()

    def change_step(self, agent: Agent, steps: Groups) -> None:
        steps["eras"]["codes"] = 0 * steps["eras"]["codes"]


class WithoutTails(BelievedEra):
    def review(self, agent: Agent, buffer: EpisodeBuffer) -> None:
        super().review(agent, buffer)
        for model in self.models:
            model.tails.copy_(model.noise)


class RandomFeatures(BelievedEra):
    """Nothing trains the models' features, and the critics alone train the codes."""

    class model(OutcomeModel):
        def _guess(self, features: Tensor, code: Tensor) -> Tensor:
            return 0 * super()._guess(features, code)
