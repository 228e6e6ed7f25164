# A job that runs out of time is requeued, and resumes from its last checkpoint.
defaults:
  - submitit_slurm

timeout_min: 60
cpus_per_task: ${threads}
mem_gb: 4
max_num_timeout: 100
additional_parameters:
  requeue: true
