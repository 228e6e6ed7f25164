"""Continual reinforcement learning with hidden tasks, on TorchRL."""

import gymnasium

for _name, _benchmark in (("PointReacher", "point"), ("Reacher", "reacher")):
    gymnasium.register(
        f"trl_crl/{_name}-v0", "trl_crl.envs.gym:ScheduledEnv", kwargs={"benchmark": _benchmark}
    )
