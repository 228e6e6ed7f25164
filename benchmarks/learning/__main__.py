"""Trains one contender until its policy is good or its time is up, and prints the seconds."""

import importlib
import sys

from benchmarks.learning.problems import PROBLEMS, Judge
from trl_crl import process

process.keep_freed_memory()
contender, name, seed, started, limit = sys.argv[1:]
module, function = contender.split(".")
judge = Judge(PROBLEMS[name], float(started), float(limit))
getattr(importlib.import_module(f"benchmarks.learning.{module}"), function)(PROBLEMS[name], int(seed), judge)
print(judge.seconds)
