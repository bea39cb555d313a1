# One Slurm array task for each job. Needs the extra `slurm`.
defaults:
  - submitit_slurm

name: nuqups
cpus_per_task: ${threads}
mem_gb: 4
timeout_min: 240
max_num_timeout: 20  # a job that runs out of time is queued again, and resumes
array_parallelism: 256
