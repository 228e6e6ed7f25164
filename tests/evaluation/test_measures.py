import numpy as np
import pytest
import torch

from tests.helpers import tiny_trainer
from trl_crl.evaluation import continual_measures
from trl_crl.evaluation.diagnostics import probe_distance, separation, spread

MATRIX = np.array([[1.0, 20, 30], [4, 2, 60], [8, 16, 3]])
BY_HAND = {
    "current_error": (1 + 2 + 3) / 3,
    "all_tasks_error": 9,
    "worst_task_error": 16,
    "forgetting": ((8 - 1) + (16 - 2)) / 2,
    "next_task_error": (20 + 60) / 2,
}


def test_measures_by_hand():
    assert continual_measures(MATRIX, [0, 1, 2], [0, 1, 2], "error") == BY_HAND


def test_measures_follow_a_shuffled_order():
    assert continual_measures(MATRIX[:, [1, 2, 0]], [0, 1, 2], [2, 0, 1], "error") == BY_HAND


def test_in_returns_the_worst_is_the_lowest_and_forgetting_is_a_drop():
    measures = continual_measures(-MATRIX, [0, 1, 2], [0, 1, 2], "return")
    assert (measures["worst_task_return"], measures["forgetting_return"]) == (-16, 10.5)


def test_measures_with_skipped_evaluations_or_one_task():
    measures = continual_measures(MATRIX[1:], [1, 2], [0, 1, 2], "error")
    assert (measures["current_error"], measures["forgetting"], measures["next_task_error"]) == (2.5, 14, 60)
    alone = continual_measures(MATRIX[:1, :1], [0], [0], "error")
    assert alone["forgetting"] is None and alone["next_task_error"] is None


def test_diagnostics_by_hand():
    goals = torch.tensor([[0.0, 0], [1, 0], [5, 0]])
    embeddings = torch.tensor([[0.0, 2], [10, 12], [30, 14]]).unsqueeze(-1)
    assert separation(embeddings.mean(1), goals) == 21
    assert spread(embeddings) == pytest.approx(((2 + 2 + 128) / 3) ** 0.5)
    assert probe_distance(embeddings, goals) == pytest.approx(
        4 / 3
    )  # Only the last is taken for its neighbour.


def test_drift_is_the_move_since_the_gap_and_fixed_episodes_ignore_the_policy():
    trainer = tiny_trainer("agent=3rl")
    diagnostics, weights = trainer.assessor.diagnostics, trainer.learner.agent.weights()
    assert diagnostics(6)[0]["embedding_drift"] is None
    weights["actor.mlp.4.bias"][:2] += 3
    moved_policy = diagnostics(12)[0]
    assert moved_policy["embedding_drift"] > 0 and moved_policy["embedding_drift_fixed"] == 0
    weights["encoder.moments.bias"] += torch.tensor([3.0, 4.0])
    assert diagnostics(18)[0]["embedding_drift_fixed"] == pytest.approx(5)
