"""`retain`'s conditioner: it cuts its own past into eras, and recognises which one an episode is like."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from trl_crl.agents.conditioners import Conditioner
from trl_crl.agents.scaling import Scaling
from trl_crl.agents.wiring import Wiring
from trl_crl.hooks import Groups
from trl_crl.modules import Layout
from trl_crl.modules.encoder import TRANSITION_KEYS, real_steps
from trl_crl.modules.outcomes import OutcomeModel
from trl_crl.replay import EpisodeBuffer
from trl_crl.replay.labels import relabel, sample_by_label

if TYPE_CHECKING:
    from trl_crl.agents import Agent, Conditioned

# The excess error at which a round leaves its era: in an output that tells tasks apart, and in any other.
KNOWN_CHANGE, OTHER_CHANGE = 0.1, 1.0
# An era joins a larger one that stays within this share of that limit on its steps.
JOIN = 0.5
# An output tells tasks apart once eras differ in it by this much, or by a quarter of the most in any output.
CLEAR_DIFFERENCE = 8.0
# An episode starts with these log-odds on the latest era.
HEAD_START = 1.0
# The latest era's code moves this much faster than the others, which the old skills depend on.
LATEST_PACE = 10.0
CODE_GAIN = 0.3
# Steps from which an era is fitted, and eras fitted in the average round.
SAMPLES, FITS_PER_ROUND = 1024, 4

Cases = list[tuple[Tensor, Tensor]]


class BelievedEra(Conditioner):
    """Tells the networks the learned code of an era: in training its own, and in acting the likeliest.

    An era is the rounds of episodes that agree on what a step brings. The state is each era's log-likelihood
    of the episode's rewards and changes, given its observations and actions, so the policy's own path is no
    evidence. As the `eras` run out, the most alike become one.
    """

    remembers = True
    steps: Tensor
    latest: Tensor
    credit: Tensor

    def __init__(
        self, layout: Layout, wiring: Wiring, scaling: Scaling, eras: int = 64, code_size: int = 8
    ) -> None:
        super().__init__(layout, wiring, scaling)
        if wiring.copies:
            raise ValueError("encoders do not go with eras")
        self.widths = {"actor": code_size + 1, "critic": code_size + 1}
        self.codes = nn.Parameter(torch.zeros(eras, code_size))
        inputs = layout.observations + layout.actions + 1
        self.models: Any = nn.ModuleList(
            OutcomeModel(inputs, outputs, eras, code_size) for outputs in (1, layout.observations)
        )
        self.register_buffer("steps", torch.zeros(eras))
        self.register_buffer("latest", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("credit", torch.tensor(0))

    def condition(self, windows: TensorDictBase, steps: TensorDictBase, noise: TensorDictBase) -> None:
        code, step = self._code(steps["era"]), steps["step"].unsqueeze(-1)
        now, later = _embedding(code, step), _embedding(code.detach(), step + 1)
        for part, embedding in ((steps, now), (steps["next"], later)):
            part["embedding"] = embedding.detach()
            part["critic_embedding"] = torch.stack([embedding] * self.wiring.critics, -2)

    def loss(self, agent: Agent, batch: Conditioned) -> dict[str, Tensor]:
        steps = batch.windows["steps"]
        code, pairs = self._code(steps["era"]), zip(self.models, self._cases(steps), strict=True)
        rewards, changes = (model.loss(*case, code) for model, case in pairs)
        return {"loss_reward_model": rewards, "loss_change_model": changes}

    def change_step(self, agent: Agent, steps: Groups) -> None:
        pace = torch.where(self._one_hot(self.latest).T, LATEST_PACE, 1.0)
        steps["eras"]["codes"] = steps["eras"]["codes"] * pace

    def parameter_groups(self) -> Groups:
        own = {"codes": self.codes, **dict(self.models.named_parameters("models"))}
        return super().parameter_groups() | {"eras": own}

    def initial_state(self, count: int) -> tuple[Tensor, Tensor]:
        """Each era's evidence, and the number of steps taken."""
        return self.steps.new_zeros(count, len(self.steps)), self.steps.new_zeros(count, 1)

    def step(self, state: Any, *transition: Tensor) -> tuple[Tensor, Tensor]:
        evidence, step = state
        evidence = evidence + self._evidence(_cases(step, *transition))
        return evidence - evidence.amax(-1, keepdim=True), step + 1

    def belief(self, evidence: Tensor) -> Tensor:
        """The chance [N, eras] of each era."""
        odds = evidence + HEAD_START * self._one_hot(self.latest)
        return odds.masked_fill(self.steps == 0, -1e30).softmax(-1)

    def embed(self, state: Any, noise: Tensor, *entries: Tensor) -> Tensor:
        evidence, step = state
        return _embedding(self._code(self.belief(evidence).argmax(-1)), step)

    @torch.no_grad()
    def before_storing(self, episodes: TensorDictBase) -> None:
        real = real_steps(episodes)
        transitions = {key: episodes[key][real] for key in TRANSITION_KEYS}
        cases = self._cases(transitions | {"step": real.nonzero()[:, 1]})
        # While the agent's units still move, every round would look like a change.
        era = self._era_of(cases) if self.steps.any() and self.scaling.settled else int(self.latest)
        for model, case in zip(self.models, cases, strict=True):
            model.add(era, *case)
        self.steps[era] += real.sum()
        self.latest.fill_(era)
        episodes["era"] = torch.full_like(real, era, dtype=torch.int64)

    def after_round(self, agent: Agent, buffer: EpisodeBuffer, slots: Tensor, task_ends: bool) -> None:
        if self.credit.add_(FITS_PER_ROUND) >= self.steps.count_nonzero() or self.steps.all():
            self.credit.zero_()
            self.review(buffer)

    @torch.no_grad()
    def review(self, buffer: EpisodeBuffer) -> None:
        """Fit each era to its steps in replay, on the latest features, and join those that agree."""
        eras, counts, samples = sample_by_label(buffer, "era", SAMPLES)
        self.steps.zero_()[eras] = counts.to(self.steps)
        pairs = zip(self.models, self._cases(samples), strict=True)
        fits = [model.fit(eras, self.codes[eras], *case, counts) for model, case in pairs]
        clear = (torch.cat([fit.difference for fit in fits]).max() / 4).clamp(1e-6, CLEAR_DIFFERENCE)
        for model, fit in zip(self.models, fits, strict=True):
            model.relevance.copy_((2 * fit.difference.clamp(min=1e-6) / clear - 1).clamp(0, 1))
        contradiction = self._contradiction([fit.excess for fit in fits])
        for pair in joins(contradiction.cpu(), counts.cpu(), most=len(self.steps) * 7 // 8):
            smaller, larger = (int(eras[place]) for place in pair)
            relabel(buffer, "era", smaller, larger)
            self.latest.masked_fill_(self.latest == smaller, larger)
            self.steps[larger] += self.steps[smaller]
            self.steps[smaller] = 0

    def _one_hot(self, era: Tensor) -> Tensor:
        return era.unsqueeze(-1) == torch.arange(len(self.codes), device=era.device)

    def _code(self, era: Tensor) -> Tensor:
        # As a product, since the gradient of an index is summed in no fixed order on a GPU.
        return self._one_hot(era).to(self.codes) @ self.codes

    def _cases(self, transitions: Any) -> Cases:
        scaled = self.scaling.transition(*(transitions[key] for key in TRANSITION_KEYS))
        return _cases(transitions["step"].unsqueeze(-1), *scaled)

    def _evidence(self, cases: Cases) -> Tensor:
        rewards, changes = (model.evidence(*case) for model, case in zip(self.models, cases, strict=True))
        return rewards + changes

    def _era_of(self, cases: Cases) -> int:
        """The latest era, unless these steps contradict it. A new one starts as the likeliest."""
        pairs = zip(self.models, cases, strict=True)
        if self._contradiction([model.compare(self.latest, *case) for model, case in pairs]) < 1:
            return int(self.latest)
        likeliest = int(self.belief(self._evidence(cases).sum(0)).argmax())
        if self.steps.all():
            return likeliest
        era = int(self.steps.argmin())
        self.codes[era] = self.codes[likeliest]
        for model in self.models:
            model.begin(era, likeliest)
        return era

    def _contradiction(self, excesses: Sequence[Tensor]) -> Tensor:
        """The worst of each model's `excesses` [..., O], where 1 is the limit."""
        relevance = torch.cat([model.relevance for model in self.models])
        limits = OTHER_CHANGE + relevance * (KNOWN_CHANGE - OTHER_CHANGE)
        return (torch.cat(list(excesses), -1) / limits).amax(-1)


def joins(contradiction: Tensor, counts: Tensor, most: int) -> list[tuple[int, int]]:
    """Pairs of an era and a larger one: all that agree, and the least harmful until `most` are left.

    `contradiction[i, j]` is how badly era j explains the `counts[i]` steps of era i.
    """
    rank = counts.argsort(stable=True).argsort()
    contradiction = contradiction.masked_fill(rank.unsqueeze(-1) >= rank, torch.inf)
    pairs: list[tuple[int, int]] = []
    while True:
        least, partner = contradiction.min(-1)
        harm, era = ((least - JOIN) * counts).min(0)
        if not harm.isfinite() or (harm > 0 and len(counts) - len(pairs) <= most):
            return pairs
        pairs.append((int(era), int(partner[era])))
        contradiction[era] = contradiction[:, era] = contradiction[partner[era]] = torch.inf


def _earliness(step: Tensor) -> Tensor:
    """A clock for an episode's first steps, which may differ from the rest, as when rewards start late."""
    return (-step / 5).exp()


def _embedding(code: Tensor, step: Tensor) -> Tensor:
    return torch.cat([code * CODE_GAIN, _earliness(step)], -1)


def _cases(step: Tensor, observation: Tensor, action: Tensor, reward: Tensor, following: Tensor) -> Cases:
    """The inputs and outputs of the model of rewards, and of the model of changes."""
    early = _earliness(step)
    return [
        (torch.cat([following, action, early], -1), reward),
        (torch.cat([observation, action, early], -1), following - observation),
    ]
