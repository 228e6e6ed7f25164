"""python -m trl_crl.optimum [key=value ...]: the optimum of a benchmark, for reports to draw."""

import hashlib
import json
import sys
from contextlib import closing
from pathlib import Path

import torch

from trl_crl import process
from trl_crl.config import problem
from trl_crl.config.overrides import compose
from trl_crl.config.parts import build
from trl_crl.config.schema import Config
from trl_crl.config.validation import validate
from trl_crl.envs import GoalEnv, Noisy, PointReacher, Reacher, TurnedPoint
from trl_crl.envs.optimum import optimise_actions, straight_to_goal
from trl_crl.errors import ConfigError
from trl_crl.evaluation import Scores, evaluate
from trl_crl.runs.files import write_atomically, writing


def optimal_scores(config: Config) -> Scores:
    """Optimal actions for each task, scored in the env that agents train in."""

    def make_simulator(num_envs: int) -> GoalEnv:
        supplied = {"num_envs": num_envs, "dtype": torch.float64, "compile": config.compile}
        return build(config.env, "env", backend="torch", **supplied)

    goals = problem.make_schedule(config).goals
    with closing(problem.make_scoring_env(config, len(goals))) as env:
        random = any(config.env.options.get(key) for key in ("start_range", "step_noise", "random_starts"))
        if random or isinstance(env, Noisy | TurnedPoint):
            raise ConfigError("No optimum is known under noise, random starts or turned moves.")
        if isinstance(env, PointReacher):
            actions = straight_to_goal(goals, env.horizon)
        elif isinstance(env, Reacher):
            actions = optimise_actions(make_simulator, goals, config.scaling.action)
        else:
            raise ConfigError(f"env={config.env.name} has no known optimum: only point and reacher have one.")
        script = iter(actions.to(env.device).unbind(1))
        return evaluate(env, lambda step: step.set("action", next(script)), goals)


def write_optimum(config: Config) -> Path:
    """Save it under `runs_root`. A report uses it for runs that have the same env and goals."""
    setting = {"env": config.plain()["env"], "goals": problem.make_schedule(config).goals.tolist()}
    digest = hashlib.sha256(json.dumps(setting).encode()).hexdigest()[:10]
    path = Path(config.runs_root).expanduser() / f"optimum-{digest}.json"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(setting | {"scores": optimal_scores(config).rows()}).encode())
    return path


def main() -> None:
    with process.exit_on_user_error():
        if {"-h", "--help"} & set(sys.argv):
            print(__doc__)
            return
        process.prepare()
        config = validate(compose(*sys.argv[1:]))
        torch.set_num_threads(config.threads)
        path = write_optimum(config)
        scores = json.loads(path.read_text())["scores"]
        error, total = (sum(row[unit] for row in scores) / len(scores) for unit in ("error", "return"))
        print(f"{path}: error {error:.3f}, return {total:.3f}")


if __name__ == "__main__":
    main()
