"""`retain`'s conditioner: it cuts its own past into eras, and recognises which one an episode is like."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from trl_crl.agents.conditioners import Conditioner
from trl_crl.agents.scaling import Scaling
from trl_crl.agents.wiring import Wiring
from trl_crl.hooks import Groups
from trl_crl.modules import Layout
from trl_crl.modules.encoder import TRANSITION_KEYS, real_steps
from trl_crl.modules.outcomes import FEATURES, OutcomeModel, evidence
from trl_crl.replay import EpisodeBuffer
from trl_crl.replay.labels import relabel, sample_by_label

if TYPE_CHECKING:
    from trl_crl.agents import Agent, Conditioned

# The excess error at which a round leaves its era: in an output that tells tasks apart, and in any other.
KNOWN_CHANGE, OTHER_CHANGE = 0.1, 1.0
# An output tells tasks apart once eras differ in it by this much, or by a quarter of the most in any output.
CLEAR_DIFFERENCE = 8.0
# These log-odds on the latest era settle an episode's first step, and little else.
HEAD_START = 0.1
CODE_GAIN = 0.3
# A round with more updates than this gives a code time enough, and a fast one only unsettles the networks.
SHORT_ROUND = 100
# Steps from which an era is fitted, and eras fitted in the average round.
SAMPLES, FITS_PER_ROUND = 1024, 4
# Steps at which the critics compare the eras.
VALUED = 256

Cases = list[tuple[Tensor, Tensor]]


class Memory(NamedTuple):
    """Of each era, its summed `misfit` and its present `promise`; and the number of steps taken."""

    misfit: Tensor
    promise: Tensor
    step: Tensor


class BelievedEra(Conditioner):
    """Tells the networks the learned code of an era: in training its own, and in acting the likeliest.

    An era is the rounds of episodes that agree on what a step brings. The state is how well each era explains
    the episode's rewards and changes, given its observations and actions, so the policy's own path is no
    evidence. As the `eras` run out, the most alike become one.

    Where rewards are sparse, an era gains up to `optimism` in log-odds for each deviation by which the
    critics value it above the others, so the agent tries the nearest of several likely goals first. The
    latest era's code moves up to `latest_pace` times as fast as the others, which old skills depend on. An
    era joins a larger one that explains its steps to within `join` of the limit for a new era.
    """

    remembers = True
    model = OutcomeModel
    steps: Tensor
    latest: Tensor
    credit: Tensor
    promise: Tensor
    updates: Tensor
    pace: Tensor

    def __init__(
        self,
        layout: Layout,
        wiring: Wiring,
        scaling: Scaling,
        eras: int = 64,
        code_size: int = 8,
        optimism: float = 2.0,
        latest_pace: float = 10.0,
        join: float = 0.5,
    ) -> None:
        super().__init__(layout, wiring, scaling)
        if wiring.copies:
            raise ValueError("encoders do not go with eras")
        for name, value, least, most in (("eras", eras, 4, 4096), ("code_size", code_size, 1, 256)):
            if not least <= value <= most:
                raise ValueError(f"{name} must be from {least} to {most}, not {value}")
        self.optimism, self.latest_pace, self.join = optimism, latest_pace, join
        self.widths = {"actor": code_size + 1, "critic": code_size + 1}
        self.codes = nn.Parameter(torch.zeros(eras, code_size))
        inputs = layout.observations + layout.actions + 1
        self.models: Any = nn.ModuleList(
            self.model(inputs, outputs, eras, code_size) for outputs in (1, layout.observations)
        )
        self.register_buffer("steps", torch.zeros(eras))
        self.register_buffer("latest", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("credit", torch.tensor(0))
        self.register_buffer("updates", torch.tensor(0.0))  # In this round.
        self.register_buffer("pace", torch.tensor(latest_pace))
        # From the features of a step's reward to each era's value after it, in deviations from their mean.
        self.register_buffer("promise", torch.zeros(FEATURES, eras))

    def condition(self, windows: TensorDictBase, steps: TensorDictBase, noise: TensorDictBase) -> None:
        code, step = self._code(steps["era"]), steps["step"].unsqueeze(-1)
        now, later = self._embedding(code, step), self._embedding(code.detach(), step + 1)
        for part, embedding in ((steps, now), (steps["next"], later)):
            part["embedding"] = embedding.detach()
            part["critic_embedding"] = torch.stack([embedding] * self.wiring.critics, -2)

    def loss(self, agent: Agent, batch: Conditioned) -> dict[str, Tensor]:
        steps = batch.windows["steps"]
        code, pairs = self._code(steps["era"]), zip(self.models, self._cases(steps), strict=True)
        rewards, changes = (model.loss(*case, code) for model, case in pairs)
        return {"loss_reward_model": rewards, "loss_change_model": changes}

    def change_step(self, agent: Agent, steps: Groups) -> None:
        self.updates.add_(1)
        pace = torch.where(self._one_hot(self.latest).T, self.pace, 1.0)
        steps["eras"]["codes"] = steps["eras"]["codes"] * pace

    def parameter_groups(self) -> Groups:
        own = {"codes": self.codes, **dict(self.models.named_parameters("models"))}
        return super().parameter_groups() | {"eras": own}

    def initial_state(self, count: int) -> Memory:
        zeros, eras = self.steps.new_zeros, len(self.steps)
        return Memory(zeros(count, eras), zeros(count, eras), zeros(count, 1))

    def step(self, state: Memory, *transition: Tensor) -> Memory:
        cases = self._scaled_cases(state.step, *transition)
        promise = self.models[0].features(cases[0][0]) @ self.promise
        return Memory(state.misfit + self._misfit(cases), promise, state.step + 1)

    def odds(self, state: Memory) -> Tensor:
        """The log-odds [N, eras] of each era."""
        outputs = torch.cat([model.relevance for model in self.models]).sum()
        odds = evidence(state.misfit, state.step * outputs) + HEAD_START * self._one_hot(self.latest)
        return odds.masked_fill(self.steps == 0, -1e30)

    def choice(self, state: Memory) -> Tensor:
        return (self.odds(state) + self.optimism * state.promise).argmax(-1)

    def embed(self, state: Memory, noise: Tensor, *entries: Tensor) -> Tensor:
        return self._embedding(self._code(self.choice(state)), state.step)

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
        shortness = (SHORT_ROUND / self.updates).clamp(max=1)
        self.pace.copy_((self.latest_pace * shortness**2).clamp(min=1))
        self.updates.zero_()
        if self.credit.add_(FITS_PER_ROUND) >= self.steps.count_nonzero() or self.steps.all():
            self.credit.zero_()
            self.review(agent, buffer)

    @torch.no_grad()
    def review(self, agent: Agent, buffer: EpisodeBuffer) -> None:
        """Fit each era to its steps in replay, on the latest features, and join those that agree."""
        eras, counts, samples = sample_by_label(buffer, "era", SAMPLES)
        self.steps.zero_()[eras] = counts.to(self.steps)
        pairs = zip(self.models, self._cases(samples), strict=True)
        fits = [model.fit(eras, self.codes[eras], *case, counts) for model, case in pairs]
        clear = (torch.cat([fit.difference for fit in fits]).max() / 4).clamp(1e-6, CLEAR_DIFFERENCE)
        for model, fit in zip(self.models, fits, strict=True):
            model.relevance.copy_((2 * fit.difference.clamp(min=1e-6) / clear - 1).clamp(0, 1))
        self._fit_promise(agent, eras, samples.reshape(-1))
        contradiction = self._contradiction([fit.excess for fit in fits]) - self.join
        for pair in joins(contradiction.cpu(), counts.cpu(), most=len(self.steps) * 7 // 8):
            smaller, larger = (int(eras[place]) for place in pair)
            relabel(buffer, "era", smaller, larger)
            self.latest.masked_fill_(self.latest == smaller, larger)
            self.steps[larger] += self.steps[smaller]
            self.steps[smaller] = 0

    def _fit_promise(self, agent: Agent, eras: Tensor, steps: TensorDictBase) -> None:
        """The critics are too dear to ask about every era at every step, so a regression stands in."""
        rewards = self.models[0]
        # Only rare clues call for a search. Where each step brings one, it would be a detour.
        if not (rarity := 1 - 2 * rewards.noise / rewards.tails) > 0:
            self.promise.zero_()
            return
        steps = steps[torch.randint(len(steps), [VALUED], device=eras.device)]
        values = torch.cat([self._values(agent, some, steps) for some in eras.split(8)])
        deviations = (values - values.mean(0)) / (values.std(0, correction=0) + 1e-6)
        self.promise[:, eras] = rarity * rewards.regress(self._cases(steps)[0][0], deviations.T)

    def _values(self, agent: Agent, eras: Tensor, steps: TensorDictBase) -> Tensor:
        """To each of `eras`, the worth [E, N] of repeating each step's action."""
        shape = len(eras), len(steps)
        code, step = self.codes[eras].unsqueeze(1), steps["step"].unsqueeze(-1) + 1
        embedding = self._embedding(code.expand(*shape, -1), step.expand(*shape, -1))
        asked = {
            "observation": self.scaling.observe(steps["next", "observation"]).expand(*shape, -1),
            "action": steps["action"].expand(*shape, -1),
            "critic_embedding": torch.stack([embedding] * self.wiring.critics, -2),
        }
        return agent.algorithm.loss_module.q_values(TensorDict(asked, shape)).mean(0).squeeze(-1)

    def _one_hot(self, era: Tensor) -> Tensor:
        return era.unsqueeze(-1) == torch.arange(len(self.codes), device=era.device)

    def _code(self, era: Tensor) -> Tensor:
        # As a product, since the gradient of an index is summed in no fixed order on a GPU.
        return self._one_hot(era).to(self.codes) @ self.codes

    def _cases(self, transitions: Any) -> Cases:
        scaled = self.scaling.transition(*(transitions[key] for key in TRANSITION_KEYS))
        return self._scaled_cases(transitions["step"].unsqueeze(-1), *scaled)

    def _scaled_cases(self, step: Tensor, *transition: Tensor) -> Cases:
        """The inputs and outputs of the model of rewards, and of the model of changes."""
        (observation, action, reward, following), early = transition, self._earliness(step)
        return [
            (torch.cat([following, action, early], -1), reward),
            (torch.cat([observation, action, early], -1), following - observation),
        ]

    def _earliness(self, step: Tensor) -> Tensor:
        """A clock for an episode's first steps, which differ from the rest when rewards start late."""
        return (-step / 5).exp()

    def _embedding(self, code: Tensor, step: Tensor) -> Tensor:
        return torch.cat([code * CODE_GAIN, self._earliness(step)], -1)

    def _misfit(self, cases: Cases) -> Tensor:
        rewards, changes = (model.misfit(*case) for model, case in zip(self.models, cases, strict=True))
        return rewards + changes

    def _era_of(self, cases: Cases) -> int:
        """The latest era, unless these steps contradict it. A new one starts as the likeliest."""
        pairs = zip(self.models, cases, strict=True)
        if self._contradiction([model.compare(self.latest, *case) for model, case in pairs]) < 1:
            return int(self.latest)
        likeliest = int(self._misfit(cases).sum(0).masked_fill(self.steps == 0, torch.inf).argmin())
        if self.steps.all():
            return likeliest
        era = int(self.steps.argmin())
        self._begin(era, likeliest)
        return era

    def _begin(self, era: int, like: int) -> None:
        self.codes[era], self.promise[:, era] = self.codes[like], self.promise[:, like]
        for model in self.models:
            model.begin(era, like)

    def _contradiction(self, excesses: Sequence[Tensor]) -> Tensor:
        """The worst of each model's `excesses` [..., O], where 1 is the limit."""
        relevance = torch.cat([model.relevance for model in self.models])
        limits = OTHER_CHANGE + relevance * (KNOWN_CHANGE - OTHER_CHANGE)
        return (torch.cat(list(excesses), -1) / limits).amax(-1)


def joins(contradiction: Tensor, counts: Tensor, most: int) -> list[tuple[int, int]]:
    """Pairs of an era and a larger one: all that agree, and the least harmful until `most` are left.

    `contradiction[i, j]` is how badly era j explains the `counts[i]` steps of era i. Up to 0, they agree.
    """
    rank = counts.argsort(stable=True).argsort()
    contradiction = contradiction.masked_fill(rank.unsqueeze(-1) >= rank, torch.inf)
    pairs: list[tuple[int, int]] = []
    while True:
        least, partner = contradiction.min(-1)
        harm, era = (least * counts).min(0)
        if not harm.isfinite() or (harm > 0 and len(counts) - len(pairs) <= most):
            return pairs
        pairs.append((int(era), int(partner[era])))
        contradiction[era] = contradiction[:, era] = contradiction[partner[era]] = torch.inf
