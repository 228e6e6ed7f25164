# Joins the cluster that RAY_ADDRESS names, or else starts one on this machine.
defaults:
  - ray

ray:
  init:
    include_dashboard: false
  remote:
    num_cpus: ${threads}
    num_gpus: ${trl_crl.on_gpu:${device},1,0}
    max_calls: 1  # A fresh process for each job.
    max_retries: 3  # A job whose node is lost resumes elsewhere.
