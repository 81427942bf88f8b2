name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    # Ubuntu has Chromium only as a snap, which cannot read the tests' files.
    container:
      image: rust:1.95-bookworm
      # The MPI tests make a network of their own.
      options: --privileged
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        script: [run, packages]
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup component add clippy rustfmt
      - run: git config --global --add safe.directory '*'
      - run: .ci/install python3-venv
      - run: .ci/${{ matrix.script }}
