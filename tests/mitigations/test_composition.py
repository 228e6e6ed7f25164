import pytest
import torch
import yaml

from tests.helpers import AGENTS, EVERY_MITIGATION, MITIGATIONS, TINY, results, tiny_config, tiny_trainer
from trl_crl.api import load_run, train
from trl_crl.config.overrides import compose
from trl_crl.config.validation import validate
from trl_crl.errors import ConfigError
from trl_crl.mitigations import L2


def final_weights(folder, *overrides):
    return load_run(train(*TINY, *overrides, f"run_dir={folder}").run_dir).agent.weights()


def test_a_weight_of_zero_changes_nothing(tmp_path):
    zero = [f"mitigation.{name}.weight=0" for name in MITIGATIONS]
    weights = final_weights(tmp_path / "zero", "agent=srd", *EVERY_MITIGATION, *zero)
    torch.testing.assert_close(weights, final_weights(tmp_path / "none", "agent=srd"), rtol=0, atol=0)
    assert results(tmp_path / "zero")["episodes.csv"] == results(tmp_path / "none")["episodes.csv"]


@pytest.mark.parametrize("name", MITIGATIONS)
@pytest.mark.parametrize("network", ["encoder", "actor", "critic"])
def test_each_reaches_the_network_that_it_is_aimed_at_and_no_other(name, network):
    learner = tiny_trainer(
        "agent=srd", f"mitigation={name}", f"mitigation.{name}.networks=[{network}]"
    ).learner
    learner.mitigations[name].after_round(learner.agent, learner.buffer, torch.arange(137) % 6, False)
    learner.update(2)
    term = learner.agent.losses(learner.sample(1)[0], learner.mitigations)[0][f"loss_mitigation_{name}"]
    reached = {
        group
        for group, own in learner.agent.parameter_groups().items()
        for gradient in torch.autograd.grad(
            term, list(own.values()), retain_graph=True, materialize_grads=True
        )
        if gradient.any()
    }
    assert reached == {network}


@pytest.mark.parametrize("name", AGENTS)
def test_they_compose_with_every_agent_and_each_other(name):
    usable = ("l2", "ewc", "mas", "distil_policy") if name in ("sac", "retain", "oracle") else MITIGATIONS
    learner = tiny_trainer(f"agent={name}", f"mitigation=[{','.join(usable)}]").learner
    for mitigation in learner.mitigations.values():
        mitigation.after_round(learner.agent, learner.buffer, torch.arange(137) % 6, False)
    terms = learner.update(3)[-1]
    assert all(0 < terms[f"loss_mitigation_{each}"].abs() < torch.inf for each in usable)


@pytest.mark.parametrize(("told", "expected"), [(False, [9, 15]), (True, [6, 12, 18])])
def test_consolidation_follows_its_own_period_unless_told_the_boundaries(
    told, expected, tmp_path, monkeypatch
):
    seen = []
    monkeypatch.setattr(L2, "consolidate", lambda self, agent, buffer, slots: seen.append(slots.tolist()))
    settings = "mitigation=l2", "mitigation.l2.period=7", f"mitigation.l2.sees_boundaries={told}"
    train(*TINY, "agent=sac", *settings, f"run_dir={tmp_path}")
    assert seen == [list(range(start, end)) for start, end in zip([0, *expected], expected, strict=False)]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("mitigation=packnet", "mitigation=packnet does not exist. mitigation accepts: distil_embedding"),
        ("mitigation=ewc mitigation.ewc.weight=-1", "mitigation.ewc.weight must be at least 0"),
        ("mitigation=ewc mitigation.ewc.wieght=1", "Did you mean weight"),
        ("mitigation=ewc mitigation.ewc.period=0", "mitigation.ewc.period must be at least 1"),
        ("mitigation=ewc mitigation.ewc.networks=[head]", "'encoder', 'actor' or 'critic'"),
        ("mitigation.ewc.weight=1", "mitigation=ewc"),
        ("agent=sac mitigation=distil_embedding", "must include one that the agent has"),
        ("agent=sac mitigation=relabel", "no encoder of this agent feeds a reward model"),
    ],
)
def test_bad_settings_are_named(overrides, message):
    with pytest.raises(ConfigError, match=message):
        tiny_config(*overrides.split())


def test_a_settings_file_and_a_stored_config_choose_mitigations(tmp_path):
    typed = tiny_config("mitigation=[ewc,Relabel]")
    for settings in ({"mitigation": ["ewc", "relabel"]}, typed.plain()):
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump(settings))
        assert validate(compose(str(tmp_path / "mine.yaml"), *TINY)) == typed
    assert list(validate(compose(str(tmp_path / "mine.yaml"), "mitigation=l2")).mitigation) == ["l2"]


def test_earlier_runs_keep_their_directories():
    assert validate(compose("agent=sac", "replay.beta=0.8")).path.parent.name == "point-sac-12fa2d0ff0"
