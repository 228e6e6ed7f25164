"""Which value wins, under which name, and in which directory."""

import tarfile
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.core.global_hydra import GlobalHydra

from trl_crl.config.library import OURS, Library
from trl_crl.config.overrides import compose, jobs
from trl_crl.config.typed import typed
from trl_crl.config.validation import parse
from trl_crl.errors import ConfigError
from trl_crl.runs.format import MACHINE_KEYS, completed, without_implied

ROOT = Path(__file__).parents[2]
OWN_AGENT = "agent: {name: %s, encoders: {%s: {feeds: [actor], trained_by: [actor]}}}"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "conf").mkdir()
    monkeypatch.chdir(tmp_path)


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding)
    return name


def configs(*arguments):
    return [typed(job.settings()) for job in jobs(arguments, Library(Path("conf")))]


def config(*arguments):
    (only,) = configs(*arguments)
    return only


def as_released(settings):
    """Under the name that scout had in format 1, which is part of its directory's."""
    plain = settings.plain()
    plain["agent"]["name"] = plain["agent"]["name"].replace("scout", "retain")
    return typed(plain)


def stored(*arguments):
    return write("config.yaml", yaml.safe_dump(config(*arguments).plain(), sort_keys=False))


# The changelog's steps back to the settings of 0.1.0.
POINT = "env=point replay.beta=0.8 agent.encoder.leak=0.1"
POINT_RD = f"{POINT} agent.encoder_lr=1e-2 agent.kl_weight=0.1"
REACHER = "env=reacher replay.beta=0.5 sac.target_entropy=0 agent.encoder.leak=0.1"


@pytest.mark.parametrize(
    ("arguments", "folder"),
    [
        (f"{POINT_RD} agent=rd", "point-rd-d75945cd43"),
        (f"{POINT_RD} mitigation=relabel", "point-rd-dbc5401a83"),
        (f"{POINT} variant=shared_sac", "point-retain-shared-sac-4b4171fe8a"),
        (
            f"{REACHER} agent=usrd replay.beta=0 agent.encoder_lr=1e-3 agent.kl_weight=0.1",
            "reacher-usrd-72296c2ad2",
        ),
        (f"{REACHER} mitigation=mas agent.encoder_lr=3e-4 agent.kl_weight=0.03", "reacher-rd-958041e9e8"),
        (
            "env=point agent=aided_3rl agent.encoder.leak=0.1 agent.encoder_lr=1e-2",
            "point-aided_3rl-1a935186e7",
        ),
        ("env=ant agent=scout", "ant-retain-02a74ce314"),
        ("env=reacher variant=small_replay", "reacher-retain-81bad91991"),
        ("env=motors variant=hidden_dynamics", "motors-retain-dynamics-4ad8ed8866"),
    ],
)
def test_released_commands_keep_their_directories(arguments, folder):
    assert as_released(config(*arguments.split())).path.parent.name == folder


@pytest.mark.parametrize("study", ["paper", "recency", "mitigations", "retain", "metaworld"])
def test_a_study_names_the_runs_that_its_archive_holds(study):
    machine = {key: value for key, value in compose().items() if key in MACHINE_KEYS}
    with tarfile.open(ROOT / "results" / f"{study}.tar.xz") as archive:
        held = [
            typed(machine | yaml.safe_load(archive.extractfile(file))).path.parts[-2:]
            for file in archive
            if file.name.endswith("config.yaml")
        ]
    named = configs(f"experiment={study}" + ",retain_returns" * (study == "retain"))
    assert {parse(each.plain()).path.parts[-2:] for each in named} == set(held)


def test_a_setting_that_a_release_adds_moves_no_directory():
    implied = {"sac": {"critics": 2}, "optimiser": {"name": "adam"}}
    old = {"seed": 1, "sac": {"lr": 0.1}}
    assert without_implied(completed(old, implied), implied) == old
    assert without_implied({"sac": {"critics": 3}}, implied) == {"sac": {"critics": 3}}


@pytest.mark.parametrize(
    ("files", "arguments", "same_as"),
    [
        (["env: {name: Reacher}\nagent: {name: Scout}"], "", "env=reacher agent=scout"),
        (["agent: {name: srd, label: mine}"], "", "agent=srd agent.name=mine"),
        (["env: {name: Reacher, _target_: a.B}"], "", "env=reacher env._target_=a.B"),
        (["mitigation: {name: EWC}"], "", "mitigation=ewc"),
        (["agent: srd\nagent.kl_weight: 2"], "", "agent=srd agent.kl_weight=2"),
        (["schedule: {name: rotate, tasks: 4}"], "schedule=shuffled", "schedule=shuffled schedule.tasks=4"),
        (
            ["schedule: {name: cycle, cycles: 3, turns: -1}"],
            "schedule=drift",
            "schedule=drift schedule.turns=-1",
        ),
        (["replay: {name: prioritised, alpha: 1, beta: 0}"], "replay=decay", "replay=decay replay.beta=0"),
        ([], "variant=no_scouting agent=srd", "agent=srd"),
        ([], "variant=No_Scouting agent=scout", "variant=no_scouting"),
        ([], "variant=aided_srd agent=sac", "agent=sac"),
        (["variant: backwards\nschedule: {turns: 2}"], "agent=srd", "agent=srd schedule.turns=2"),
        (["agent: {name: scout, scout_steps: 1}", "agent: {name: srd}"], "", "agent=srd"),
        (["agent: usrd", "agent: rd"], "", "agent=rd"),
        ([OWN_AGENT % ("mine", "one")], "agent=sac", "agent=sac"),
        (["agent: {name: srd, kl_weight: 2}"], "agent=srd", "agent=srd agent.kl_weight=2"),
        (["agent: {kl_weight: 2}"], "agent=srd", "agent=srd agent.kl_weight=2"),
        (["replay: {beta: 0.3}"], "agent=usrd", "agent=usrd replay.beta=0.3"),
        (["env: {name: point, disc_radius: 20}"], "env=reacher", "env=reacher"),
        (
            ["mitigation: {ewc: {weight: 2}, l2: {weight: 3}}"],
            "mitigation=l2",
            "mitigation=l2 mitigation.l2.weight=3",
        ),
        (["mitigation: [ewc, l2]\nexploration: openings"], "mitigation=none exploration=none", ""),
        (
            ["agent: {encoder_lr: null}\nsac: {lr: '${sac.tau}'}"],
            "sac.tau=0.5",
            "agent.encoder_lr=null sac.lr=0.5 sac.tau=0.5",
        ),
    ],
)
def test_the_last_choice_wins_under_its_own_name(files, arguments, same_as):
    names = [write(f"{place}.yaml", text) for place, text in enumerate(files)]
    assert config(*names, *arguments.split()) == config(*same_as.split())


def test_two_agents_of_ones_own_are_not_mixed():
    agent = config(write("a.yaml", OWN_AGENT % ("a", "one")), write("b.yaml", OWN_AGENT % ("b", "two"))).agent
    assert (agent.name, list(agent.encoders)) == ("b", ["two"])


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("replay: {name: prioritized}", "", "replay accepts: decay, prioritised, .*\n.*label: prioritized"),
        ("agent: [sac, rd]", "", "agent accepts"),
        ("seed: 1", "agent.name=scout", "write agent=scout"),
        ("seed: 1", "replay.name=Prioritized", "write replay=prioritised"),
        ("seed: 1", "experiment=quick", "4 runs.* python -m trl_crl.train -m mine.yaml experiment=quick"),
        ("seed: 1", "agent=sac,rd", "2 runs.* python -m trl_crl.train -m"),
        ("seed: 1", "variant=nothing", "variant accepts: .*aided_3rl"),
        ("seed: 1", "~env.nothing", "Cannot set env.nothing"),
        ("defaults: [mine]", "", "its own defaults"),
        ("rows: {a: {variant: backwards}}", "", "rows.a is one run"),
        ("sweep: {experiment: [quick]}", "", "cannot sweep other studies"),
        ("rows: [a, b]", "", "rows must hold keys"),
        ("sweep: {seed: range(0)}", "", "no values"),
    ],
)
def test_what_is_unclear_is_refused(text, arguments, message):
    with pytest.raises(ConfigError, match=message):
        compose(write("mine.yaml", text), *arguments.split())


@pytest.mark.parametrize("group", ["env", "agent", "replay", "schedule"])
def test_a_label_changes_no_value(group):
    expected = config("mitigation=relabel").plain()
    expected[group]["name"] = "mine"
    assert config("mitigation=relabel", f"{group}.name=mine").plain() == expected
    assert expected["mitigation"]["relabel"]["weight"] == 10


@pytest.mark.parametrize(("env", "agent"), [("point", "srd"), ("reacher", "scout")])
def test_copied_files_keep_their_tuning(env, agent):
    expected = config(f"env={env}", f"agent={agent}", "mitigation=mas", "env.name=mine", "agent.name=mine")
    for group, name in (("env", env), ("agent", agent)):
        text = (OURS / group / f"{name}.yaml").read_text().replace(f"name: {name}", "name: mine")
        write(f"conf/{group}/mine.yaml", text, "utf-8-sig")
    assert config("env=mine", "agent=mine", "mitigation=mas") == expected


def test_what_a_users_group_file_states_beats_the_table():
    write("conf/agent/mine.yaml", "defaults: [srd, _self_]\nname: mine\nkl_weight: 0.5")
    write("conf/network/wide.yaml", "hidden: [99]")
    mine = config("env=reacher", "agent=mine")
    assert (mine.agent.kl_weight, mine.agent.encoder.leak) == (0.5, 0)
    assert config("env=reacher", "agent=scout", "+network=wide").network.hidden == [99]


def test_an_own_goal_env_may_give_its_radius():
    mine = config(write("mine.yaml", "env: {name: mine, _target_: my.Env, horizon: 30, goal_radius: 2}"))
    assert (mine.env.goal_radius, mine.env.options, mine.sac.gamma) == (2, {}, 0.9)


@pytest.mark.parametrize(
    "arguments",
    [
        "agent=scout agent.scout_steps=0 agent.standardise=null",
        "env=ant evaluation.episodes=1 env.goal_radius=null",
        "variant=hidden_dynamics mitigation=[mas,ewc] exploration=openings",
        "agent=srd ~agent.encoders.transition ~env.disc_radius",
        "env=external env.set_task=a.b env.horizon=20 env.options={sizes:{1:2},label:a.b}",
    ],
)
def test_a_stored_config_is_loaded_as_it_is(arguments):
    original = config(*arguments.split())
    assert config(stored(*arguments.split())).model_dump_json() == original.model_dump_json()
    assert (
        config(write("old.yaml", yaml.safe_dump(without_implied(original.plain())))).plain()
        == original.plain()
    )


@pytest.mark.parametrize(
    "change",
    ["seed=4", "agent=srd", "schedule=shuffled", "replay=decay", "mitigation=mas", "exploration=openings"],
)
def test_what_is_typed_applies_on_top_of_a_stored_config(change):
    arguments = "schedule.tasks=4", "replay.beta=0.1", "mitigation=l2"
    assert config(stored(*arguments), change) == config(*arguments, change)


def test_a_row_cannot_vanish_under_a_stored_config():
    with pytest.raises(ConfigError, match="variant=backwards would change none"):
        config(stored(), "variant=backwards")


STUDY = """
sac: {tau: 0.3, gamma: 0.5}
sweep:
  seed: range(2)
  network.hidden: [[8], [8, 8]]
rows:
  plain: {agent: sac}
  tau_0.4: {agent: srd, sac: {tau: 0.4}}
"""


def test_a_study_is_its_sweep_times_its_rows():
    path = write("conf/experiment/mine.yaml", STUDY)
    found = configs("experiment=mine")
    assert sorted((each.seed, each.network.hidden, each.agent.name, each.sac.tau) for each in found) == [
        (seed, hidden, *row)
        for seed in (0, 1)
        for hidden in ([8], [8, 8])
        for row in (("sac", 0.3), ("srd", 0.4))
    ]
    assert configs(path) == found
    one = config(
        "experiment=mine",
        write("a.yaml", "seed: 7\nsac: {tau: 0.9}"),
        "variant=tau_0.4",
        "network.hidden=[4]",
    )
    assert (one.seed, one.agent.name, one.sac.tau, one.sac.gamma) == (7, "srd", 0.9, 0.5)
    assert config("variant=tau_0.4") == config("agent=srd", "sac.tau=0.4", "sac.gamma=0.5")


def test_a_rows_keys_go_with_what_its_study_chooses():
    rows = "rows: {none: {agent: {label: blind, scout_steps: 0}}}"
    path = write("conf/experiment/mine.yaml", f"agent: scout\n{rows}")
    assert config(path) == config("agent=scout", "agent.name=blind", "agent.scout_steps=0")
    assert config(path, "agent=srd") == config("agent=srd")


def test_a_label_that_two_studies_use_needs_its_study():
    write("conf/experiment/mine.yaml", "rows: {backwards: {agent: sac}}")
    assert config("experiment=mine", "variant=backwards").agent.name == "sac"
    with pytest.raises(ConfigError, match="Add experiment="):
        config("variant=backwards")


def test_a_study_in_hydras_own_form():
    write("conf/experiment/base.yaml", "# @package _global_\nsac: {tau: 0.3}")
    text = "# @package _global_\ndefaults:\n  - base\n  - override /agent: usrd\n  - _self_\n"
    text += "agent: {name: mine}\nhydra:\n  mode: MULTIRUN\n"
    text += "  sweeper:\n    params:\n      seed: 1,2\n      sac.lr: 0.1,0.2"
    write("conf/experiment/mine.yaml", text)
    same = "agent=usrd", "agent.name=mine", "sac.tau=0.3", "sac.lr=0.1,0.2"
    assert configs("experiment=mine") == configs("seed=1,2", *same)
    assert configs("experiment=mine", "seed=5") == configs("seed=5", *same)


def test_composing_inside_another_hydra_program():
    write("conf/config.yaml", "theirs: 1")
    with hydra.initialize_config_dir(str(Path("conf").resolve()), version_base="1.3"):
        theirs = GlobalHydra.instance().hydra
        assert compose("agent=sac")["agent"]["name"] == "sac"
        assert GlobalHydra.instance().hydra is theirs and hydra.compose("config") == {"theirs": 1}


def test_a_part_that_tuning_brings_gives_way_to_a_chosen_one():
    brought = "{name: mine, _target_: trl_crl.agents.Openings, share: 0.9}"
    file = write("mine.yaml", f"agent: retain\ntuned: {{retain: {{exploration: {brought}}}}}")
    assert compose(file)["exploration"]["share"] == 0.9
    for choice in ("exploration=none", "exploration=openings"):
        assert compose(file, choice)["exploration"] == compose(choice)["exploration"]
