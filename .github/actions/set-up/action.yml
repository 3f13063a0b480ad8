name: Set up
description: Python, and the download caches that the sessions fill
inputs:
  cache:
    description: Names the cache, since each job fills it with other things
    required: true
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - uses: actions/cache@v5
      with:
        path: |
          ~/.cache/noxship
          ~/.cache/rattler
          ~/.cache/uv
        key: ${{ inputs.cache }}-${{ runner.os }}-${{ hashFiles('locks/*') }}
        restore-keys: ${{ inputs.cache }}-${{ runner.os }}-
