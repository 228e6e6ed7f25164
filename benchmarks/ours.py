"""Our side of each race, built from the same configs that users run."""

from benchmarks.peers.shape import Shape
from trl_crl.config import builders, problem
from trl_crl.config.overrides import compose
from trl_crl.config.schema import Config
from trl_crl.config.validation import validate
from trl_crl.training import Trainer


def config(*overrides: str) -> Config:
    return validate(compose(*overrides))


def shape_of(settings: Config) -> Shape:
    """What the peers must match."""
    observation, action = problem.sizes(problem.make_env(settings, 1))
    encoder = settings.agent.encoder
    assert not settings.network.layer_norm, "the peers have no layer norm"
    return Shape(
        observation=observation,
        action=action,
        horizon=settings.env.horizon,
        hidden=tuple(settings.network.hidden),
        batch_size=settings.train.batch_size,
        steps_per_sample=settings.train.steps_per_sample,
        context=encoder.context,
        gru_hidden=encoder.hidden,
        embedding=encoder.embedding,
    )


def trainer(settings: Config, episodes: int = 200) -> Trainer:
    """A trainer whose buffer holds `episodes` episodes."""
    built = builders.make_trainer(settings)
    while built.episode < episodes:
        built.collect()
    return built
