"""`noxship init`: reads a repository, and proposes its noxfile.py and its `[tool.noxship]`.

`builds` finds the Dockerfile and the build script, `shell` follows them, and `programs` turns their
commands into a `Recipe`. `series`, `pins`, `environments` and `versions` make tables of the recipes, and
`proposal` joins those.
"""
