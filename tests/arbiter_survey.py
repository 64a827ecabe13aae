"""Counts how often the arbiter blames the engine that has a planted fault."""

import collections

from absl import app
from absl import flags
import mujoco
import numpy as np

from mujoco_parity import progress
from mujoco_parity.io import models
from tests import blames
from tests import cpu
from tests import faults
from tests import fixture
from tests import robots

_BACKEND = flags.DEFINE_string('backend', cpu.NAME, 'The backend.')
_SEED = flags.DEFINE_integer('seed', 0, 'Picks the states and the elements.')
_STEPS = flags.DEFINE_integer('steps', 48, 'States in each check.')
_KINDS = flags.DEFINE_list('kinds', list(blames.STAGES), 'Faults to plant.')
_SENSORS = 'FRAMELINVEL FRAMEANGACC SUBTREEANGMOM'.split()


def _with_sensors(spec):
  body = spec.bodies[-1]
  body.name = body.name or 'sensed'
  for name in () if spec.sensors else _SENSORS:
    spec.add_sensor(
      type=getattr(mujoco.mjtSensor, f'mjSENS_{name}'),
      objtype=mujoco.mjtObj.mjOBJ_BODY,
      objname=body.name,
    )
  return spec


def _usual(mjm, options):
  """Returns the signatures of what differs without any planted fault."""
  with fixture.without_causes():
    if _BACKEND.value == cpu.NAME:
      found = cpu.check(mjm, shadow='emulated', **options)
    else:
      found = fixture.check(
        mjm, backend=_BACKEND.value, shadow='emulated', **options
      )
  return {finding.signature for finding in found.findings}


def _planted(name, score):
  with models.quiet():
    mjm = _with_sensors(robots.scene(name)).compile()
  options = {'seed': _SEED.value, 'steps': _STEPS.value}
  seen, usual = faults.survey(mjm), _usual(mjm, options)
  rng = np.random.default_rng(_SEED.value)
  for side, kinds in blames.KINDS.items():
    for kind in (each for each in kinds if each in _KINDS.value):
      result = blames.check(
        mjm, side, kind, rng, seen, _BACKEND.value, **options
      )
      if result is None:
        continue
      outcome = blames.outcome(result, side, usual)
      for key in (f'{side}, {blames.STAGES[kind]}', side, 'all'):
        score[key][outcome] += 1
      if outcome in ('wrong', 'undecided'):
        print(f'{name}: {kind} in the {side}: {outcome}', flush=True)
        for f in result.findings:
          print(f'  {f.field} of {f.element}: {f.wrong}: {f.wrong_evidence}')


def main(arguments):
  progress.LOGGER.propagate = False
  score = collections.defaultdict(collections.Counter)
  for name in arguments[1:] or robots.NAMES:
    _planted(name, score)
  for key, count in sorted(score.items()):
    print(
      f'{key}: of {count.total() - count["not found"]} faults that were found, '
      f'{count["right"]} right, {count["undecided"]} not decided, '
      f'{count["wrong"]} wrong; {count["not found"]} more were not found'
    )


if __name__ == '__main__':
  app.run(main)
