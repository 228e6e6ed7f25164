"""Sets the benchmarks up, and ends their run with a table of throughputs and ratios."""

import pytest
import torch

from benchmarks.race import Race, table
from trl_crl import process

RESULTS = pytest.StashKey[list]()


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.option.benchmark_autosave = config.option.benchmark_autosave or "throughput"
    config.stash[RESULTS] = []
    # The peers get the allocator and the unchecked distributions too.
    process.keep_freed_memory()
    torch.distributions.Distribution.set_default_validate_args(False)


@pytest.fixture
def race(benchmark, request):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    return Race(benchmark, request.config.stash[RESULTS])


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter, config):
    yield  # After pytest-benchmark's own tables.
    if config.stash[RESULTS]:
        terminalreporter.section("throughput")
        terminalreporter.write_line(table(config.stash[RESULTS]))


def pytest_addoption(parser):
    parser.addoption("--compile-recurrent-peers", action="store_true", help="also try torch.compile on them")
