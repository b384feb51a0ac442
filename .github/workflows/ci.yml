name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  # .ci/run has the only list of steps.
  list:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      steps: ${{ steps.list.outputs.steps }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: list
        run: |
          steps=$(bash .ci/run --list | jq --raw-input --null-input --compact-output '[inputs]')
          echo "steps=$steps" >>"$GITHUB_OUTPUT"

  step:
    name: make ${{ matrix.step }}
    needs: list
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        step: ${{ fromJSON(needs.list.outputs.steps) }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # make test-release takes each released manual from the history.
          persist-credentials: false
      - name: Make room for the frameworks, which take about 9 GB
        run: |
          if (($(df --output=avail --block-size=1G . | tail -1) < 25)); then
            sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet
          fi
      - name: Randomise addresses no more than these compilers' sanitizers can bear
        run: sudo sysctl vm.mmap_rnd_bits=28
      - run: .github/in-debian bash .ci/run "$STEP"
        env:
          STEP: ${{ matrix.step }}

  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: .github/in-debian make test-every-wheel
      - uses: actions/upload-artifact@v6
        with:
          name: wheels
          path: dist/*.whl
          if-no-files-found: error
