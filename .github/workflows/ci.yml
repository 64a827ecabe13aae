name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # Debian, because the engine's source comes through apt.
    container: python:3.11-bookworm
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        tier: [quick, standard]
    steps:
      - uses: actions/checkout@v4
      - name: Prepare the container
        run: |
          apt-get update
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/cache@v4
        with:
          path: /var/tmp/mujoco-parity-0
          key: kernels-${{ matrix.tier }}-${{ github.sha }}
          restore-keys: kernels-${{ matrix.tier }}-
      - run: .ci/run ${{ matrix.tier }}
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: test-logs-${{ matrix.tier }}
          path: bazel-testlogs/
