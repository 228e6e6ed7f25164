import os
import subprocess
import sys

import pytest
import torch

from tests.helpers import TINY, run_command
from trl_crl.compiler import Compiled, scan


def test_loops_state_and_captured_views_stay_live():
    storage, total = torch.arange(8.0), torch.zeros(3)
    gain = torch.nn.Parameter(storage[2:5], requires_grad=False)

    def step(carry, value, factor):
        return [carry * factor + value, carry + value]

    def function(values):
        (sums,) = scan(step, torch.zeros(3), [values], [gain])
        total.add_(sums[-1])
        return [sums]

    compiled, expected_total = Compiled(function, [total]), torch.zeros(3)
    for factor in (2.0, 5.0):
        storage.fill_(factor)
        a, b, c = values = torch.randn(3, 3).T  # Not contiguous.
        expected = torch.stack([a, a + b, a * factor + b + c])
        torch.testing.assert_close(compiled(values)[0], expected)
        expected_total += expected[-1]
        torch.testing.assert_close(total, expected_total)
    gain.data = torch.full((8,), 7.0)[2:5]
    assert compiled(torch.ones(3, 3))[0][-1].tolist() == [9.0] * 3


@pytest.mark.slow
def test_a_broken_compiler_is_named_with_the_way_out(tmp_path):
    broken = {"CXX": "false", "TRL_CRL_CACHE": str(tmp_path / "cache")}
    done = run_command("train", *TINY, "compile=true", cwd=tmp_path, env=os.environ | broken)
    assert done.returncode == 1 and "compile=false" in done.stderr and "Traceback" not in done.stderr


def test_importing_the_library_changes_no_setting():
    script = """
import gc, logging, os, signal, torch, torchrl.envs, torchrl.objectives, mujoco, hydra
def settings():
    return (dict(os.environ), torch.get_num_threads(), torch.get_default_dtype(), gc.isenabled(),
            torch.get_rng_state().tolist(), torch.get_float32_matmul_precision(),
            torch.distributions.Distribution._validate_args,
            logging.root.level, list(logging.root.handlers), signal.getsignal(signal.SIGTERM))
before = settings()
import trl_crl.api, trl_crl.report, trl_crl.sweep, trl_crl.train, trl_crl.evaluate
assert settings() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
