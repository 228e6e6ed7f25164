import functools
import subprocess
import sys

import pytest
import torch

from trl_crl.config import builders
from trl_crl.config.overrides import compose
from trl_crl.config.validation import validate

RECURRENT = ("3rl", "rd", "srd", "usrd", "hybrid", "scout")
WITHOUT_ERAS = ("sac", *RECURRENT, "oracle")
AGENTS = (*WITHOUT_ERAS, "retain")
PERIODIC = ("l2", "ewc", "mas", "distil_embedding", "distil_policy")
MITIGATIONS = (*PERIODIC, "relabel")
EVERY_MITIGATION = (
    f"mitigation=[{','.join(MITIGATIONS)}]",
    *(f"mitigation.{name}.period=5" for name in PERIODIC),
    *(f"mitigation.{name}.samples=3" for name in ("ewc", "mas")),
)
TINY = (
    "env.horizon=6",
    "schedule.tasks=3",
    "schedule.episodes_per_task=6",
    "agent.encoder.context=3",
    "agent.encoder.hidden=8",
    "agent.encoder.embedding=2",
    "network.hidden=[16,16]",
    "train.batch_size=16",
    "train.steps_per_sample=2",
    "train.updates_per_episode=0.5",
    "train.num_envs=4",
    "replay.recent=12",
    "evaluation.drift_episodes=6",
    "evaluation.diagnostic_episodes=4",
    "precision=fp32",
    "compile=false",
    "report=false",
)
RESULTS = ("episodes.csv", "evaluation.csv", "losses.csv", "trajectories.csv", "summary.json")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@functools.cache
def tiny_config(*overrides):
    return validate(compose(*TINY, *overrides))


def tiny_trainer(*overrides):
    """A trainer that has stored two batches of episodes, and has written no file."""
    trainer = builders.make_trainer(tiny_config(*overrides))
    trainer.collect()
    trainer.collect()
    return trainer


def results(run_dir):
    names = (*RESULTS, "diagnostics.csv", "embeddings.csv")
    return {
        name: (run_dir / name).read_bytes()
        for name in names
        if name == "summary.json" or (run_dir / name).exists()
    }


def stored_files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def command(module, *arguments):
    return [sys.executable, "-m", f"trl_crl.{module}", *map(str, arguments)]


def run_command(module, *arguments, **options):
    return subprocess.run(command(module, *arguments), capture_output=True, text=True, timeout=900, **options)
