# Local hooks run the locked tools of the `default` environment, so they need no network.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude --diff
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^packages/[^/]+/src/
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: lint-imports --no-cache
        language: system
        files: ^packages/[^/]+/src/
        pass_filenames: false
