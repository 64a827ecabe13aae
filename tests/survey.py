"""Counts false alarms and missed faults on real robots."""

import collections
import copy

from absl import app
from absl import flags
import mujoco
import numpy as np

from mujoco_parity import progress
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.io import models
from tests import faults
from tests import fixture
from tests import robots

_BACKEND = flags.DEFINE_string('backend', 'warp', 'The backend.')
_SEEDS = flags.DEFINE_integer('seeds', 3, 'Runs a robot.')
_SHADOW = flags.DEFINE_string('shadow', 'auto', 'As for check.')
_FAULTS = flags.DEFINE_bool('faults', False, 'Plant faults in the robots.')
_KINDS = flags.DEFINE_list('kinds', list(faults.STAGES), 'Faults to plant.')


def _check(mjm, **options):
  return fixture.check(
    mjm, backend=_BACKEND.value, shadow=_SHADOW.value, **options
  )


def _plain_contacts(mjm, finding):
  """Lists a pair's contacts by the engines' own calls, to show they differ."""
  import mujoco_warp as mjw

  ours = finding.where.samples.to_data(mjm)
  mujoco.mj_forward(mjm, ours)
  d = mjw.put_data(mjm, ours, nconmax=512, njmax=2048)
  mjw.forward(mjw.put_model(mjm), d)
  mjw.get_data_into(theirs := mujoco.MjData(mjm), mjm, d)

  def listed(contact):
    pair = (np.sort(contact.geom) == finding.where.locus.ids).all(axis=1)
    return np.round(
      np.column_stack([contact.dist, contact.frame[:, :3]])[pair], 4
    ).tolist()

  return f'depths and normals {listed(ours.contact)}, {listed(theirs.contact)}'


def _unchanged(name, mjm):
  found = [_check(mjm, seed=seed) for seed in range(_SEEDS.value)]
  verdicts = collections.Counter(result.verdict for result in found)
  share = min(result.native_share for result in found)
  print(
    f'{name}: {dict(verdicts)}, least native_share {share:.2f}, '
    f'{found[0].device}'
  )
  for seed, result in enumerate(found):
    if result.reason:
      print(f'  seed {seed}: {result.reason}')
    for f in result.findings:
      print(
        f'  seed {seed}: {f.field} of {f.element} '
        f'in {f.failing_states} states, '
        f'{f.reference:.7g} and {f.value:.7g}, error {f.error:.3g}, '
        f'effect {f.effect:.2g}: {f.cause.id if f.cause else "unexplained"}'
      )
      if not f.cause and f.stage == 'collision' and result.backend == 'warp':
        print(f'    without our code: {_plain_contacts(mjm, f)}')


def _with_a_sensor(spec):
  """Gives a robot that has no sensor one, for a fault to be planted in."""
  if not spec.sensors:
    body = spec.bodies[-1]
    body.name = body.name or 'sensed'
    spec.add_sensor(
      type=mujoco.mjtSensor.mjSENS_FRAMELINVEL,
      objtype=mujoco.mjtObj.mjOBJ_BODY,
      objname=body.name,
    )
  return spec


def _changes_mujoco(mjm, variant, states):
  """Whether a fault moves MuJoCo's own step at all, in some of the states."""
  ours, theirs = (
    pipeline.whole(evaluator.installed(each), each, states, step=True).arrays
    for each in (mjm, variant)
  )
  return not np.allclose(ours['step.qvel'], theirs['step.qvel'], 1e-12, 1e-12)


def _planted(name, mjm, score):
  seen = faults.survey(mjm)
  for seed in range(_SEEDS.value):
    rng = np.random.default_rng(seed)
    for kind in _KINDS.value:
      same_rng = copy.deepcopy(rng)
      result = faults.check(
        mjm, kind, rng, seen, _BACKEND.value, shadow=_SHADOW.value, seed=seed
      )
      if result is None:
        continue
      if kind in faults.IN_MODEL and not result.findings:
        variant = faults.plant(mjm, kind, same_rng, seen)
        if not _changes_mujoco(mjm, variant, result.detail.states):
          print(f'{name}, seed {seed}: a fault of {kind} acts in no state')
          continue
      stage, blamed = faults.STAGES[kind], fixture.stages(result)
      score[kind].update(
        planted=1, found=int(stage in blamed), alone=int(blamed == [stage])
      )
      if blamed != [stage]:
        fault = (*result.model_differences, kind)[0]
        fields = [
          (f.field, f.element, f'{f.error:.3g}') for f in result.findings
        ]
        print(f'{name}, seed {seed}: {fault} gave {fields}', flush=True)


def main(arguments):
  progress.LOGGER.propagate = False
  score = collections.defaultdict(collections.Counter)
  for name in arguments[1:] or robots.NAMES:
    with models.quiet():
      spec = robots.spec(name)
      mjm = (_with_a_sensor(spec) if _FAULTS.value else spec).compile()
    if _FAULTS.value:
      _planted(name, mjm, score)
    else:
      _unchanged(name, mjm)
  if score:
    score['all'] = sum(score.values(), collections.Counter())
  for kind, count in score.items():
    print(
      f'{kind} ({faults.STAGES.get(kind, "any")}): of {count["planted"]}, '
      f'{count["found"]} at the right stage, {count["alone"]} there alone'
    )


if __name__ == '__main__':
  app.run(main)
