name: Scheduled

on:
  schedule:
    - cron: "17 3 * * 0"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # Debian, because the engine's source comes through apt.
    container: python:3.11-bookworm
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        tier: [scheduled, surveys]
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
