from typing import TYPE_CHECKING

import pytest

from trl_crl.config.overrides import compose
from trl_crl.config.parts import build, checked_options
from trl_crl.config.schema import parts_of
from trl_crl.config.typed import typed
from trl_crl.envs import PointReacher
from trl_crl.errors import ConfigError

if TYPE_CHECKING:
    from torch.nn import Module as OnlyForTypeChecking


class Slippery(PointReacher):
    def __init__(self, slip: float = 0.0, **others):
        super().__init__(**others)
        self.slip = slip


class Slipperier(Slippery):
    pass


def as_given(**settings):
    return settings


def env_part(target, *overrides):
    return typed(compose(f"env._target_={__name__}.{target}", "env.horizon=12", *overrides)).env


@pytest.mark.parametrize("target", ["Slippery", "Slipperier"])
def test_a_subclass_that_passes_its_arguments_on_gets_what_its_base_takes(target):
    env = build(env_part(target, "env.slip=0.5", "env.goal_radius=3"), "env", num_envs=5, task_size=2)
    assert (env.slip, env.horizon, env.goal_radius, env.batch_size[0]) == (0.5, 12, 3, 5)
    with pytest.raises(ConfigError, match=r"env\.disc_radius=wide: .*number"):
        checked_options(env_part(target, "env.disc_radius=wide"), "env")


def test_a_function_that_takes_anything_gets_its_section():
    given = build(
        env_part("as_given", "env.goal_radius=null", "scaling={observation:1,reward:1}"), "env", num_envs=5
    )
    assert given == {"horizon": 12, "disc_radius": 10}


def test_the_walk_finds_parts_at_every_depth():
    found = dict(parts_of(typed(compose("mitigation=[l2,ewc]"))))
    assert {"env", "schedule", "replay", "exploration", "mitigation.l2", "mitigation.ewc"} < found.keys()
    assert found["agent.encoder"].name == "gru"


def hinted(slip: float, model: OnlyForTypeChecking | None = None):
    return slip


def test_an_annotation_may_name_what_is_not_imported():
    part = typed(
        compose("exploration.name=own", f"exploration._target_={__name__}.hinted", "exploration.slip=2")
    )
    assert checked_options(part.exploration, "exploration") == {"slip": 2}
    assert build(part.exploration, "exploration") == 2
