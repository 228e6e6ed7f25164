name: explicit
_target_: trl_crl.envs.explicit
tasks: ???
episodes_per_task: 100
