import functools
import logging

import pytest
import torch
from tensordict import TensorDict, assert_close
from torchrl.data import LazyTensorStorage

from tests.helpers import AGENTS, EVERY_MITIGATION, needs_cuda, tiny_trainer
from trl_crl import compiler
from trl_crl.agents import Agent, Policy
from trl_crl.algorithms import SAC
from trl_crl.replay import EpisodeBuffer
from trl_crl.training import Learner

QUICK = "rd"
COMPILED = [pytest.param(name, marks=[] if name == QUICK else [pytest.mark.slow]) for name in AGENTS]


@pytest.mark.parametrize("name", ["sac", "3rl", "srd"])
def test_updates_equal_torchs_adam_and_a_polyak_average(name):
    settings = f"agent={name}", "sac.lr=0.01", "agent.encoder_lr=0.002", "sac.tau=0.1"
    learner, plain = tiny_trainer(*settings).learner, tiny_trainer(*settings).learner.agent
    groups = plain.parameter_groups()
    optimiser = torch.optim.Adam(
        [
            {"params": list(own.values()), "lr": 0.002 if group == "encoder" else 0.01}
            for group, own in groups.items()
        ]
    )
    batches = learner.sample(4)
    learner.learn(batches)
    for batch in batches:
        optimiser.zero_grad()
        sum(term for key, term in plain.losses(batch)[0].items() if key.startswith("loss_")).backward()
        optimiser.step()
        for group, targets in plain.target_groups().items():
            for key, target in targets.items():
                target.data.lerp_(groups[group.removeprefix("target_")][key].data, 0.1)
    torch.testing.assert_close(learner.agent.weights(), plain.weights(), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize(("terminated", "value"), [(False, 2.0), (True, 1.0)])
def test_with_constant_reward_values_bootstrap_through_time_outs_only(terminated, value):
    yes, zero = torch.ones(64, 1, 1, dtype=torch.bool), torch.zeros(64, 1, 1)
    following = {"observation": zero, "reward": zero + 1, "done": yes, "terminated": yes & terminated}
    episodes = TensorDict(
        {"observation": zero, "action": torch.rand(64, 1, 1) * 2 - 1, "next": following}, [64, 1]
    )
    buffer = EpisodeBuffer(storage=LazyTensorStorage(64))
    buffer.extend(episodes)
    agent = Agent(1, 1, hidden=[16], algorithm=functools.partial(SAC, gamma=0.5, alpha_init=1e-8))
    Learner(agent, buffer, torch.Generator(), batch_size=32, lr=0.02, tau=0.5, compile=False).update(150)
    assert agent.algorithm.loss_module.q_values(episodes).flatten().tolist() == pytest.approx(
        [value] * 128, abs=0.15
    )


def assert_compiled_equals_eager(*settings, tolerance=1e-4):
    eager, compiled = (tiny_trainer(*settings, f"compile={flag}") for flag in ("false", "true"))
    assert compiled.learner.compiled
    assert_close(compiled.learner.buffer[:], eager.learner.buffer[:], rtol=1e-3, atol=1e-4)
    for _ in range(3):
        compiled.learner.load_state_dict(eager.learner.state_dict())
        # With Adam's mean cleared, it holds a tenth of the next gradient.
        means = [trainer.learner.state["first_moment"].zero_() for trainer in (compiled, eager)]
        batches = eager.learner.sample(1)
        terms = [trainer.learner.learn(batches) for trainer in (compiled, eager)]
        assert_close(*terms, rtol=10 * tolerance, atol=tolerance)
        assert (means[0] - means[1]).norm() < tolerance * means[1].norm()
    return eager, compiled


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_gradients_and_steps_equal_eager(name):
    eager, compiled = assert_compiled_equals_eager(f"agent={name}")
    torch.testing.assert_close(compiled.learner.state, eager.learner.state, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        (
            "agent=3rl",
            "network.layer_norm=true",
            "agent.encoder.context=6",
            "train.steps_per_sample=1",
            "env=reacher",
        ),
        ("agent=rd", "replay=prioritised", "replay.dynamics_beta=0", "agent.encoder.context=1"),
    ],
)
def test_compiled_equals_eager_with_other_options(settings):
    assert_compiled_equals_eager(*settings)


@pytest.mark.slow
def test_compiled_mitigations_equal_eager_and_follow_each_consolidation():
    eager, compiled = (trainer.learner for trainer in assert_compiled_equals_eager(*EVERY_MITIGATION))
    for mitigation in eager.mitigations.values():
        mitigation.after_round(eager.agent, eager.buffer, torch.arange(6), False)
    eager.update(3)
    compiled.load_state_dict(eager.state_dict())
    batches = eager.sample(2)
    terms = compiled.learn(batches)
    assert_close(terms, eager.learn(batches), rtol=1e-2, atol=1e-6)
    assert (terms != 0).all()


@pytest.mark.slow
def test_bf16_is_close_to_fp32_and_keeps_its_state_in_fp32():
    _, compiled = assert_compiled_equals_eager("agent=rd", "precision=bf16", tolerance=0.03)
    assert {part.dtype for part in compiled.learner.state.values()} == {torch.float32}
    exact, rounded = (tiny_trainer(f"precision={kind}").learner.update(1) for kind in ("fp32", "bf16"))
    assert_close(exact, rounded, rtol=0.03, atol=0.01)
    assert (exact != rounded).any()


def test_one_compilation_serves_later_tasks_seeds_and_rates(monkeypatch):
    trainer = tiny_trainer(f"agent={QUICK}", "compile=true", "sac.lr=1e-30", "replay.beta=1")
    trainer.learner.update(1)
    monkeypatch.setattr(compiler, "_compile", lambda *_: pytest.fail("compiled again"))
    tiny_trainer(
        f"agent={QUICK}", "compile=true", "seed=5", "sac.gamma=0.5", "agent.kl_weight=1"
    ).learner.update(1)

    monkeypatch.setattr(compiler, "_trace", lambda *_: pytest.fail("traced again"))
    trainer.collect()
    batches = trainer.learner.sample(2)
    assert set(batches["sac", "index"].flatten().tolist()) == {7, 8}, "only the newest episodes"
    batches["sac"][1] = batches["sac"][0]
    first, second = trainer.learner.learn(batches)["loss_actor"]
    assert first != second, "only the noise differs"


def test_without_a_compiler_it_says_so_once_and_trains(monkeypatch, caplog, request):
    monkeypatch.setenv("CXX", "no-such-compiler")
    compiler.can_compile.cache_clear()
    request.addfinalizer(compiler.can_compile.cache_clear)
    with caplog.at_level(logging.WARNING):
        terms = tiny_trainer("compile=true").learner.update(2)
    assert caplog.messages == [
        "No C++ compiler (no-such-compiler) found: running uncompiled, which is slower."
    ]
    assert_close(terms, tiny_trainer().learner.update(2))


def test_td_errors_become_priorities():
    learner = tiny_trainer("agent=sac", "replay=prioritised", "replay.beta=0").learner
    assert learner.sample(5)["sac", "steps", "priority_weight"].std() == 0
    learner.update(3)
    assert learner.sample(5)["sac", "steps", "priority_weight"].std() > 0


def test_no_code_assumes_the_cpu():
    """On the meta device, any tensor that is made on the CPU by mistake is an error."""
    trainer = tiny_trainer("agent=srd")
    first_step = trainer.collector.policy(trainer.collector.env.reset())
    batch, agent = trainer.learner.sample(1)[0].to("meta"), trainer.learner.agent.to("meta")
    assert agent.losses(batch)[0]["loss_actor"].is_meta
    assert Policy(agent)(first_step.to("meta"))["action"].is_meta


@needs_cuda
@pytest.mark.parametrize("name", AGENTS)
def test_cuda_graph_equals_eager_and_never_waits_for_the_host(name):
    _, compiled = assert_compiled_equals_eager(
        f"agent={name}", "device=cuda", "env=reacher", "env.backend=torch"
    )
    batches = compiled.learner.sample(5)
    torch.cuda.set_sync_debug_mode("error")
    try:
        terms = compiled.learner.learn(batches)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert terms["loss_actor"].is_cuda and len(terms["loss_actor"].unique()) == 5
