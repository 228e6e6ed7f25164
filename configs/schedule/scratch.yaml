# One of the tasks, from scratch. A report measures forward transfer against such runs.
name: scratch
_target_: trl_crl.envs.alone
tasks: 20
episodes_per_task: 100
only: 0
