"""Running cases: as jobs on this machine or under Slurm, with their passes kept."""
