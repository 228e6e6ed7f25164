"""Goals in turn with noisy rewards, on the default compiled path. In the end, retain must reach them all.

Rounding differs between CPUs and acts like another seed, so the bounds must hold for any seed.
"""

from trl_crl.api import train

SEQUENCE = (
    "agent=retain",
    "noise.reward=0.5",
    "schedule.episodes_per_task=50",
    "evaluation.every=40",
    "report=false",
)


def test_retain_keeps_every_task_of_a_short_sequence(tmp_path):
    summary = train(*SEQUENCE, f"run_dir={tmp_path}").summary
    assert summary["all_tasks_error"] < 0.15 and summary["worst_task_error"] < 0.4


def test_it_would_fail_if_old_tasks_were_not_rehearsed(tmp_path):
    summary = train(*SEQUENCE, "replay.beta=1", f"run_dir={tmp_path}").summary
    assert summary["current_error"] < 0.15 and summary["worst_task_error"] > 1
