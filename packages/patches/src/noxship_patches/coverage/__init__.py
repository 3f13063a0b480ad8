"""Which of a series' added lines the steps of a release ran."""
