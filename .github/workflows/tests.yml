# This workflow has been checked with actionlint, and has not run on GitHub.
name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # The tests that need the test data or an S3 server skip here.
  all:
    name: Lint and all tests (Linux)
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make --keep-going lint test

  core:
    name: Core tests (${{ matrix.os }}, ${{ matrix.torch }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        torch: ["torch==2.6.0", "torch"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install . "${{ matrix.torch }}" pytest hypothesis
      - run: python -m pytest "@tests/core.txt"
