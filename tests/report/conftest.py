import pytest

from tests.report.synthetic import write_run
from trl_crl.report.groups import group_runs
from trl_crl.report.runs import load_runs


@pytest.fixture
def sweep(tmp_path):
    """Write a run for each dict of `write_run` arguments, and return the groups by env."""

    def write(*runs):
        for index, arguments in enumerate(runs):
            write_run(tmp_path / f"run{index}", **arguments)
        return group_runs(load_runs([tmp_path])[0])

    return write
