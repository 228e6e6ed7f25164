"""An agent in a plain loop over one env."""

from functools import partial
from typing import Any

import torch
from tensordict import TensorDict
from torchrl.envs import ExplorationType, set_exploration_type

from trl_crl.agents.agent import Agent
from trl_crl.agents.policy import Policy
from trl_crl.envs import TaskEnv, Trials
from trl_crl.envs.boundary import Fault, check_finite, conformed
from trl_crl.envs.tasks import Tasks

_NOT_GIVEN: Any = ...


class Controller:
    """Acts in the units of the env that `env` holds, and keeps the memory of one episode at a time."""

    def __init__(
        self, agent: Agent, env: TaskEnv, listed: Tasks | None = None, *, compile: bool = False
    ) -> None:
        self._listed = listed or Tasks()
        self._policy, self._env, self._layout = Policy(agent, compile=compile), env, agent.layout
        self._like = agent.scaling.observation_gain.new_zeros(1, 1)
        self._carried: dict[str, torch.Tensor] = {}
        self._over = 0  # Episodes of this trial.

    def predict(
        self,
        observation: Any,
        reward: float | None = _NOT_GIVEN,
        *,
        restarted: bool = False,
        task: Any = None,
        explore: bool = False,
    ) -> Any:
        """The action to pass to the env's `step`: the mean one or, with `explore`, a sample.

        `reward` came with `observation`, and is None after a reset, which clears the memory. An agent without
        a memory does not need it. Only the oracle needs `task`. To go on to a trial's next episode, pass
        the reset's observation with the last reward, and `restarted=True`.
        """
        like, needs = self._like, self._policy.in_keys
        if "memory" in needs and reward is _NOT_GIVEN:
            raise TypeError("This agent has a memory: pass the last step's reward, or None after a reset.")
        if "memory" in needs and reward is not None and not self._carried:
            raise ValueError("An episode's first reward must be None, since no step has been taken.")
        if "task" in needs and task is None:
            raise TypeError("The oracle needs task=.")
        read, over = self._env.read_observation, 0 if reward is None else self._over + restarted
        episodes = 1
        if isinstance(self._env, Trials):
            read, episodes = partial(self._env.read_observation, over=over), self._env.episodes_per_trial
            if reward is _NOT_GIVEN:
                raise TypeError("This agent plays trials: pass the last step's reward, or None to begin one.")
        if over >= episodes:
            raise ValueError(
                f"This run has env.episodes_per_trial={episodes}. Begin anew with a reward of None."
            )
        try:
            seen = read(observation)
            entries = {"observation": conformed("observation", seen, self._layout.observations, like)}
            if "memory" in needs:
                entries["last_reward"] = conformed("reward", 0 if reward is None else reward, 1, like)
            if "task" in needs:
                entries["task"] = conformed("task", self._listed.vector(task), self._env.task_size, like)
            check_finite(entries)
        except Fault as fault:
            raise ValueError(f"predict cannot use what the env gave: {fault}.") from None
        self._over = over
        start = {"last_action": like.new_zeros(1, self._layout.actions), "step_count": like.long()}
        step = TensorDict((start if reward is None or not self._carried else self._carried) | entries, [1])
        with set_exploration_type(ExplorationType.RANDOM if explore else ExplorationType.DETERMINISTIC):
            action = self._policy(step)["action"]
        if "memory" in needs:
            self._carried = {
                "last_action": action,
                "step_count": step["step_count"] + 1,
                "memory": step["memory"],
            }
        return self._env.write_action(action[0].cpu().numpy().copy())
