"""Whole runs on a GPU. `pytest -k cuda` also picks the comparison of compiled and eager updates."""

import pytest
import torch

from tests.helpers import AGENTS, EVERY_MITIGATION, needs_cuda, results
from tests.learning.test_two_goals import TWO_GOALS, solving_run
from tests.runs.test_resume import crash, train
from trl_crl.api import evaluate_run, load_run

pytestmark = needs_cuda
GPU = "device=cuda"
PENDULUM = "examples/pendulum.yaml", "schedule.tasks=[4,8,12]"


@pytest.mark.parametrize(
    "overrides",
    [
        *([f"agent={name}"] for name in AGENTS),
        ["compile=true", "env=reacher"],
        ["compile=true", "agent=3rl", "encoder=linear", "precision=bf16"],
        ["compile=true", "agent=srd", *EVERY_MITIGATION],
        ["compile=true", "agent=sac", *PENDULUM],
        ["encoder=transformer", "agent.encoder.sliding=true", "exploration=openings"],
        ["env=ant", "replay=decay", "replay.capacity=27", "replay.dynamics_beta=0"],
        ["env=motors", "schedule.tasks=[[1,1],[1,-1],[-1,1]]", "replay=reservoir", "replay.capacity=36"],
        ["examples/cartpole.yaml", "schedule.tasks=[0.4,0.5,0.6]", "schedule.steps_per_task=null"],
    ],
    ids=" ".join,
)
def test_a_resumed_run_is_exact_and_opens_on_the_cpu(overrides, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend("examples")
    train(tmp_path / "alone", GPU, *overrides)
    crash(tmp_path / "resumed", 12, GPU, *overrides)
    train(tmp_path / "resumed", GPU, *overrides)
    assert results(tmp_path / "resumed") == results(tmp_path / "alone")
    runs = [
        load_run(tmp_path / "alone", device=device, allow=["pendulum", "cartpole"])
        for device in ("cpu", "cuda")
    ]
    torch.testing.assert_close(*(run.agent.weights() for run in runs), check_device=False, rtol=0, atol=0)
    on_cpu, on_gpu = ([row["return"] for row in evaluate_run(run)[0]] for run in runs)
    assert on_cpu == pytest.approx(on_gpu, rel=1e-2)


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_run_goes_on_on_another_device(first, second, tmp_path):
    crash(tmp_path, 12, f"device={first}")
    begun = (tmp_path / "episodes.csv").read_text().splitlines()[:10]
    assert train(tmp_path, f"device={second}").summary["episodes"] == 18
    assert (tmp_path / "episodes.csv").read_text().splitlines()[:10] == begun


def test_it_learns_two_hidden_goals(tmp_path):
    assert solving_run(tmp_path, *TWO_GOALS, "agent.encoder_lr=0.005", "compile=true", GPU)
