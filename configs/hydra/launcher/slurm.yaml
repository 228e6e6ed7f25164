# A job that runs out of time or is preempted is requeued, and resumes from its last checkpoint.
defaults:
  - submitit_slurm

timeout_min: 60
cpus_per_task: ${threads}
gpus_per_node: ${trl_crl.on_gpu:${device},1,null}
mem_gb: 4
max_num_timeout: 100
additional_parameters:
  requeue: true
