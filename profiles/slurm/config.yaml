# Your site. What each backbone needs is in the study; see docs/cluster.md.
jobs: 20  # the most jobs in the queue at once
default-resources:
  # slurm_partition: gpu
  # slurm_account: my_lab
  # gpu_model: a100
  # constraint: ib
  # qos: normal
  max_minutes: 1440  # the longest job that the site allows; longer training goes on in further jobs
  max_memory_gb: 240  # the most host memory that one job may ask for

# These suit most sites.
executor: slurm
retries: 20
slurm-requeue: true
slurm-status-command: squeue  # sacct hangs where there is no accounting
latency-wait: 60
local-cores: 2
