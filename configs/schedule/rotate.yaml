name: rotate
_target_: trl_crl.envs.rotate
tasks: 20
episodes_per_task: 100
start_angle: 0.0
turns: 1.0
