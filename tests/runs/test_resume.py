import errno
import json
import os
import shutil
import signal

import pytest
import torch

from tests.helpers import AGENTS, EVERY_MITIGATION, TINY, results, stored_files, tiny_config
from trl_crl.agents import Dynamics
from trl_crl.api import train_config
from trl_crl.errors import Interrupted, RunError
from trl_crl.runs import directory
from trl_crl.runs.checkpoints import Checkpoints
from trl_crl.training import Trainer


class Crash(BaseException):
    pass


def train(folder, *overrides, **machine):
    settings = {"run_dir": str(folder), "checkpoint_seconds": 0, **machine}
    return train_config(tiny_config(*overrides).model_copy(update=settings))


def after_round(monkeypatch, episode, action):
    """Call `action` once the round that reaches `episode` has logged its rows, before it is saved."""
    play_round = Trainer.advance

    def wrapped(self):
        play_round(self)
        if self.episode == episode:
            action()

    monkeypatch.setattr(Trainer, "advance", wrapped)


def crash(folder, episode, *overrides):
    def fail():
        raise Crash

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        after_round(patch, episode, fail)
        train(folder, *overrides)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return results(train(tmp_path_factory.mktemp("whole")).run_dir)


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashed")
    crash(folder, 12)
    return folder


@pytest.fixture
def unfinished(crashed, tmp_path):
    """A run with checkpoints at episodes 6 and 9, and rows up to 12."""
    return shutil.copytree(crashed, tmp_path / "run")


@pytest.mark.parametrize(
    "overrides",
    [
        *([f"agent={name}"] for name in AGENTS),
        ["env=reacher", "schedule=shuffled", "replay=decay", "replay.capacity=27", "replay.storage=memmap"],
        ["replay=prioritised", "replay.dynamics_beta=0", "exploration=openings"],
        ["agent=srd", *EVERY_MITIGATION, "replay=reservoir", "replay.capacity=36", "schedule=interleaved"],
    ],
    ids=" ".join,
)
def test_crashed_and_resumed_repeatedly_equals_left_alone(overrides, tmp_path):
    train(tmp_path / "alone", *overrides)
    for episode in (3, 12, 18):
        crash(tmp_path / "resumed", episode, *overrides)
    train(tmp_path / "resumed", *overrides)
    assert results(tmp_path / "resumed") == results(tmp_path / "alone")


@pytest.mark.parametrize("name", AGENTS)
def test_one_seed_gives_one_run_however_often_it_is_evaluated(name, tmp_path):
    def episodes(label, *overrides):
        torch.manual_seed(len(label))
        return results(train(tmp_path / label, f"agent={name}", *overrides).run_dir)["episodes.csv"]

    assert episodes("often") == episodes("seldom", "evaluation.every=3") != episodes("other seed", "seed=1")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops(number, whole, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted, match="Saved at episode 9"):
        after_round(patch, 9, lambda: [signal.raise_signal(sent) for sent in (number, signal.SIGTERM)])
        train(tmp_path, checkpoint_seconds=1000)
    assert Checkpoints(tmp_path / "checkpoints").load()["clock"]["episode"] == 9
    assert results(train(tmp_path).run_dir) == whole


def test_a_finished_run_says_so_and_does_nothing(unfinished, caplog):
    summary, before = train(unfinished).summary, stored_files(unfinished)
    with caplog.at_level("INFO"):
        assert train(unfinished, threads=2).summary == summary
    assert "has already finished" in caplog.text
    assert stored_files(unfinished) == before


def test_another_config_is_refused_by_its_keys(unfinished):
    before = stored_files(unfinished)
    with pytest.raises(RunError, match=r"seed is 0, not 3; replay.beta is 0.95, not 0.5\.\n"):
        train(unfinished, "seed=3", "replay.beta=0.5", threads=2)
    assert stored_files(unfinished) == before


def test_a_live_directory_is_refused(unfinished):
    before = stored_files(unfinished)
    with (
        directory.RunDirectory(unfinished).claim(tiny_config().plain()),
        pytest.raises(RunError, match="Another process"),
    ):
        train(unfinished)
    assert stored_files(unfinished) == before


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "episodes.csv").write_text("mine")
    with pytest.raises(RunError, match=r"is not a run, yet has episodes\.csv"):
        train(tmp_path)
    assert stored_files(tmp_path) == {tmp_path / "episodes.csv": b"mine"}


def test_a_newer_format_is_refused(unfinished):
    (unfinished / "run.json").write_text('{"format": 99}')
    with pytest.raises(RunError, match="has format 99"):
        train(unfinished)


def test_resuming_or_skipping_under_other_code_is_said(unfinished, monkeypatch, caplog):
    monkeypatch.setattr(directory, "code_fingerprint", lambda: "0" * 12)
    for _ in ("resume", "skip"):
        caplog.clear()
        train(unfinished)
        assert "was made by different code" in caplog.text
    first, second = json.loads((unfinished / "run.json").read_text())["launches"]
    assert first["code"] != second["code"]
    assert (second["episode"], second["precision"], second["versions"]["torch"]) == (
        9,
        "fp32",
        torch.__version__.split("+")[0],
    )


def flip_a_weight(content):
    place = content.index(b"data/0") + 200
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize("damage", [lambda content: content[:1000], lambda _: b"", flip_a_weight])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, unfinished, whole, caplog):
    newest = max((unfinished / "checkpoints").iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    assert results(train(unfinished).run_dir) == whole
    assert f"{newest} is damaged; falling back" in caplog.text


def test_with_every_checkpoint_damaged_nothing_is_overwritten(unfinished):
    for path in (unfinished / "checkpoints").iterdir():
        path.write_bytes(b"junk")
    before = stored_files(unfinished)
    with pytest.raises(RunError, match=r"No checkpoint in .* can be read"):
        train(unfinished)
    assert stored_files(unfinished) == before


def test_a_non_finite_loss_is_named_and_not_saved(unfinished, whole):
    before, forward = stored_files(unfinished / "checkpoints"), Dynamics.forward
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(RunError, match="Stopped: loss_reward became non-finite"),
    ):
        patch.setattr(
            Dynamics,
            "forward",
            lambda *inputs: (terms := forward(*inputs)).set("loss_reward", terms["loss_reward"] / 0),
        )
        train(unfinished)
    assert stored_files(unfinished / "checkpoints") == before
    assert results(train(unfinished).run_dir) == whole


def test_a_full_disk_leaves_the_last_checkpoint(unfinished, whole):
    def no_space_for_checkpoints(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = stored_files(unfinished / "checkpoints")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(RunError, match="No space left on device"):
        patch.setattr(os, "fsync", no_space_for_checkpoints)
        train(unfinished)
    assert stored_files(unfinished / "checkpoints") == before
    assert results(train(unfinished).run_dir) == whole


def test_rows_and_updates_follow_the_schedule(whole):
    header, *rows = whole["episodes.csv"].decode().splitlines()
    assert (
        header
        == whole["evaluation.csv"].decode().splitlines()[0]
        == "episode,task,error,return,length,env_steps"
    )
    assert [row.split(",")[:2] for row in rows] == [[str(i + 1), str(i // 6)] for i in range(18)]
    assert "train.updates_per_episode=0.5" in TINY and json.loads(whole["summary.json"])["updates"] == 9
