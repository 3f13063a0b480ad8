# Every job calls the sessions that a maintainer calls. docs/ci.md explains the hand-over.
name: CI

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      version:
        description: What to release (major, minor, patch, rc, post, or a version)
        required: true
        default: patch

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      jobs: ${{ steps.status.outputs.jobs }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/set-up
        with:
          cache: plan
      - id: status
        env:
          # A fork's code never runs on the GPU machine.
          GPU: ${{ vars.GPU_RUNNER != '' && !github.event.pull_request.head.repo.fork }}
        run: |
          jobs=$(scripts/nox -s status -- --json | jq -c '[.jobs[] | select(.device == "cpu" or env.GPU == "true")]')
          echo "jobs=$jobs" >> "$GITHUB_OUTPUT"

  check:
    name: ${{ matrix.session }} (${{ matrix.device }})
    needs: plan
    runs-on: ${{ matrix.device == 'cuda' && vars.GPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # guard compares with the last release tag
          persist-credentials: false
      - uses: ./.github/actions/set-up
        with:
          cache: ${{ matrix.session }}-${{ matrix.device }}
      - run: scripts/nox -s "$SESSION"
        env:
          SESSION: ${{ matrix.session }}
      - uses: actions/upload-artifact@v7
        with:
          name: receipts-${{ matrix.session }}-${{ matrix.device }}
          path: .nox/noxship/receipts
          include-hidden-files: true
          if-no-files-found: error
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: logs-${{ matrix.session }}-${{ matrix.device }}
          path: |
            .nox/noxship/logs
            .nox/noxship/reports
            .nox/noxship/steps/parallel-*/report.html
            .nox/noxship/steps/parallel-*/results-*/**/*.log
          include-hidden-files: true

  tag:
    if: github.event_name == 'workflow_dispatch'
    needs: check
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - uses: ./.github/actions/set-up
        with:
          cache: tag
      - uses: actions/download-artifact@v7
        with:
          pattern: receipts-*
          path: ${{ runner.temp }}/receipts
      - name: Merge the receipts
        # One folder at a time: jobs that share a step have files of the same name.
        run: |
          mkdir -p .nox/noxship/receipts
          for folder in "$RUNNER_TEMP"/receipts/*/; do cp "$folder"* .nox/noxship/receipts; done
      - name: Tag and push
        env:
          VERSION: ${{ inputs.version }}
        run: |
          git config user.name "$GITHUB_ACTOR"
          git config user.email "$GITHUB_ACTOR_ID+$GITHUB_ACTOR@users.noreply.github.com"
          scripts/nox -s tag -- "$VERSION" --push
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist
