import json
import tarfile

import pandas as pd
import pytest

from tests.helpers import TINY
from tests.report.synthetic import write_run
from trl_crl.api import train
from trl_crl.config.overrides import compose
from trl_crl.config.validation import validate
from trl_crl.optimum import write_optimum
from trl_crl.report import ReportError, write_report
from trl_crl.report.archive import pack, unpacked
from trl_crl.report.labels import short_labels
from trl_crl.report.optimum import load_optima
from trl_crl.report.runs import load_runs


def test_an_archive_gives_the_same_report_with_the_optimum_and_holds_no_paths(tmp_path):
    root, archive = tmp_path / "runs", tmp_path / "study.tar.xz"
    for seed in (0, 1):
        train(*TINY, f"seed={seed}", f"runs_root={root}")
    write_optimum(validate(compose(*TINY, f"runs_root={root}")))
    pack([root], archive)
    reports = [
        write_report([source], tmp_path / f"of-{source.name}").parent / "point" for source in (root, archive)
    ]
    assert len({tuple(sorted(file.name for file in report.iterdir())) for report in reports}) == 1
    assert len({(report / "measures.csv").read_text() for report in reports}) == 1
    optimum = (
        pd.read_csv(reports[1] / "measures.csv").query("group == 'optimum'").set_index("measure")["mean"]
    )
    # In six steps it gets 6 of the 10 to (10, 0), and to within 8.66 - 6 of (-5, ±8.66).
    assert optimum["all_tasks_error"] == pytest.approx((0.4 + 2 * 0.266) / 3, abs=1e-3)
    with tarfile.open(archive) as tar:
        assert not any(str(tmp_path).encode() in tar.extractfile(member).read() for member in tar)


@pytest.mark.parametrize(
    ("other", "fits"), [("agent=sac", True), ("env.horizon=7", False), ("schedule.start_angle=1", False)]
)
def test_an_optimum_belongs_to_its_env_and_goals(other, fits, tmp_path):
    train(*TINY, "agent=sac", f"runs_root={tmp_path}")
    write_optimum(validate(compose(*TINY, other, f"runs_root={tmp_path}")))
    assert next(load_optima([tmp_path])).fits(load_runs([tmp_path])[0][0]) == fits


def test_bad_archives_and_optima_are_named(tmp_path):
    write_run(tmp_path / "run")
    with pytest.raises(ReportError, match=r"must end in \.tar\.xz"):
        pack([tmp_path], tmp_path / "study.zip")
    archive = tmp_path / "study.tar.xz"
    pack([tmp_path], archive)
    archive.write_bytes(archive.read_bytes()[:-300])
    for path in (archive, tmp_path / "missing.tar.xz"):
        with pytest.raises(ReportError, match="cannot read"), unpacked([path]):
            pass
    (tmp_path / "optimum-1.json").write_text(json.dumps({"env": {}}))
    with pytest.raises(ReportError, match="'scores' is missing"):
        list(load_optima([tmp_path]))


def test_labels_name_mitigations_and_what_they_were_told():
    plain = {"agent.name": "srd"}
    ewc = plain | {"mitigation.ewc.name": "ewc", "mitigation.ewc.sees_boundaries": False}
    assert short_labels([plain, ewc]) == ["srd", "srd + ewc"]
    assert short_labels([ewc | {"mitigation.ewc.sees_boundaries": True}]) == [
        "srd + ewc (told the boundaries)"
    ]


def test_packing_loses_nothing_unsaid(tmp_path, caplog):
    archive = tmp_path / "study.tar.xz"
    for name, arguments in {"a": {}, "b": {}, "c": {"seed": 1, "finished": False}}.items():
        write_run(tmp_path / name, **arguments)
    pack([tmp_path], archive)
    assert f"{tmp_path / 'b'} is left out of {archive}: it has the same config and seed" in caplog.text
    assert f"{tmp_path / 'c'} is left out of {archive}: it is unfinished" in caplog.text
    before = archive.read_bytes()
    with pytest.raises(ReportError, match="no run has finished"):
        pack([tmp_path / "c"], archive)
    (tmp_path / "a" / "timings.json").write_text("{")
    with pytest.raises(ReportError, match=r"timings\.json is damaged"):
        pack([tmp_path], archive)
    assert archive.read_bytes() == before


@pytest.mark.parametrize(
    ("kind", "target", "cause"),
    [
        (tarfile.SYMTYPE, "gone", "link to nothing"),
        (tarfile.LNKTYPE, "gone", "link to nothing"),
        (tarfile.SYMTYPE, "summary.json", "cannot read"),
        (tarfile.SYMTYPE, "../../beyond", "cannot read"),
        (tarfile.FIFOTYPE, "", "special file"),
        (tarfile.DIRTYPE, "", "no runs in .*odd.tar.xz"),
    ],
)
def test_an_odd_member_is_one_line(kind, target, cause, tmp_path):
    with tarfile.open(tmp_path / "odd.tar.xz", "w:xz") as tar:
        member = tarfile.TarInfo("run/summary.json")
        member.type, member.linkname = kind, target
        tar.addfile(member)
    with pytest.raises(ReportError, match=cause):
        write_report([tmp_path / "odd.tar.xz"], tmp_path / "out")
