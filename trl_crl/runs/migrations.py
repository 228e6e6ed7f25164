"""Brings a checkpoint of an earlier format up to the present one, as it is read."""

import itertools
from typing import Any

import torch


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    return state if "format" in state else _from_format_1(state)


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held the padded replay and the tables in the checkpoint, and counted no env steps."""
    replay, learner, played = state["replay"], state["learner"], state["episode"]
    episodes, writer = dict(replay["episodes"]), dict(replay["writer"])
    mask = episodes.pop("mask")
    slots, lengths = torch.arange(len(mask)), mask.sum(1)
    pack = {"slots": slots, "lengths": lengths, "transitions": _real_steps(episodes, mask)}
    if "newest" in writer:  # A reservoir. Its older episodes get the lots with which they would have stayed.
        older = sorted(set(slots.tolist()) - set(writer["newest"]))
        order, left_window = torch.tensor([*older, *writer["newest"]]), played - len(writer["newest"])
        losing = 1 - len(older) / left_window if left_window else 0.0
        lots = losing + (1 - losing) * torch.rand(len(older), generator=torch.Generator().manual_seed(played))
        writer |= {"lots": list(zip(lots.tolist(), older, strict=True)), "losing": losing}
    else:
        order = (slots + writer["_cursor"]) % len(slots)

    # Lengths are known only while the replay still holds every episode.
    known = lengths.tolist() if len(mask) == played else None
    networks = {
        f"conditioner.{name}" if name.startswith("standardiser.") else name: tensor
        for name, tensor in learner["networks"].items()
    }
    trained = sum(not name.startswith(("target_", "conditioner.")) for name in networks)
    return {key: state[key] for key in ("updates", "seconds", "diagnostics")} | {
        "collector": {},
        "clock": {"episode": played, "steps": known and sum(known)},
        "learner": {
            "mitigations": {},
            **learner,
            "networks": networks,
            "attributes": {},
            "frozen": [False] * trained,
        },
        "replay": {
            "index": {"order": order, "free": slots[:0]},
            "writer": writer,
            "samplers": replay["samplers"],
        },
        "journal": {"episodes": [pack], "tables": [{"rows": _with_steps(state["tables"], known)}]},
    }


def _real_steps(entries: dict[str, Any], mask: torch.Tensor) -> dict[str, Any]:
    return {
        key: _real_steps(part, mask) if isinstance(part, dict) else part[mask]
        for key, part in entries.items()
    }


def _with_steps(tables: dict[str, str], lengths: list[int] | None) -> dict[str, str]:
    totals, tables = list(itertools.accumulate(lengths or [])), dict(tables)
    for name in tables.keys() & {"episodes", "evaluation"}:
        header, *rows = tables[name].splitlines()
        for place, row in enumerate(rows):
            episode = int(row.partition(",")[0]) - 1
            length = lengths[episode] if lengths and name == "episodes" else ""
            rows[place] = f"{row},{length},{totals[episode] if totals else ''}"
        tables[name] = "".join(f"{line}\n" for line in (f"{header},length,env_steps", *rows))
    return tables
