"""Where GPU work runs: leases on this machine, and Slurm jobs."""
