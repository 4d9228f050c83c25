name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/torchkiln/ccache
            ~/.cache/torchkiln/tidy
          key: compiled-${{ github.sha }}
          restore-keys: compiled-
      - run: .ci/run
