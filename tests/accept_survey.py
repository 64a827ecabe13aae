"""Drafts a file of accepted differences, and tries it in other states.

Usage: python -m tests.accept_survey stack|ROBOT...
"""

import pathlib
import tempfile

from absl import app
import numpy as np

from mujoco_parity import progress
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.check import drafting
from tests import faults
from tests import fixture
from tests import robots

_RUNS = (*({'seed': seed} for seed in range(1, 6)), {'seed': 6, 'steps': 2000})


def _survey(mjm, path):
  path.write_text(drafting.draft([mjm], ['warp'], checking.Request()))
  print(path.read_text(), flush=True)
  for options in _RUNS:
    result = fixture.check(mjm, accept=path, **options)
    print(f'{options}: {result.verdict}', flush=True)
    if result.verdict != 'match':
      print('\n'.join(fixture.lines(result)))
  seen, rng = faults.survey(mjm), np.random.default_rng(0)
  for kind in faults.STAGES:
    if result := faults.check(mjm, kind, rng, seen, accept=path):
      print(f'{kind}: {result.verdict} {fixture.failed(result)}', flush=True)


def main(arguments):
  progress.LOGGER.propagate = False
  for name in arguments[1:]:
    is_robot = name != 'stack'
    mjm = robots.scene(name).compile() if is_robot else fixture.example(name)
    with tempfile.TemporaryDirectory() as folder:
      _survey(mjm, pathlib.Path(folder, 'accepted.toml'))


if __name__ == '__main__':
  app.run(main)
