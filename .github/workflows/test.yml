name: Test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 4 * * 1"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
        pins: [constraints.txt]
        include:
          # The newest releases that pyproject.toml allows.
          - python: "3.13"
            pins: /dev/null
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: |
          sudo apt-get update
          sudo apt-get install -y libjpeg-dev gcc-aarch64-linux-gnu qemu-user
      - run: make test PINS=${{ matrix.pins }}
        env:
          TARFOLD_REQUIRE_CORE: "1"
