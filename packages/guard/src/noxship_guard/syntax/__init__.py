"""Python code as guard reads it: scopes, constants, checks and tables of cases. Nothing is run."""
