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
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Prepare the container
        run: |
          apt-get update
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/cache@v4
        with:
          path: /var/tmp/mujoco-parity-0
          key: kernels-${{ github.sha }}
          restore-keys: kernels-
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: test-logs
          path: bazel-testlogs/
