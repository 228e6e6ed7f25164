"""Scores on every task, the continual measures, and diagnostics of the embeddings."""

from trl_crl.evaluation.diagnostics import Diagnostics
from trl_crl.evaluation.evaluator import Scores, evaluate
from trl_crl.evaluation.measures import continual_measures

__all__ = ["Diagnostics", "Scores", "continual_measures", "evaluate"]
