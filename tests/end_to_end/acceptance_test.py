"""An accepted difference hides no fault, beside it or downstream of it."""

import copy
import functools
import tomllib

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np
import tomli_w

from mujoco_parity.core import batch
from mujoco_parity.io import drafts
from tests import cpu
from tests import faults
from tests import fixture
from tests import tiers
from tests import traces

_SENSED = fixture.MODELS / 'sensed.xml'
# the column of an output in which a fault is planted, by its field
_TABLE_COLUMNS = {
  'contact.dist': ('contact', batch.DIST),
  'contact.pos': ('contact', batch.CONTACT['pos'].start),
  'contact.normal': ('contact', batch.CONTACT['frame'].start),
  'contact.friction': ('contact', batch.CONTACT['friction'].start),
  **{
    f'efc_{name}': ('efc', batch.ROW.index(name))
    for name in ('pos', 'D', 'vel', 'aref', 'force')
  },
}
_ARRAYS = (
  'xpos xquat xanchor geom_xpos site_xpos cam_xpos ten_length ten_velocity '
  'actuator_length xipos subtree_com cdof M act_dot actuator_force '
  'qfrc_actuator qfrc_passive cvel cdof_dot qfrc_bias qfrc_smooth qacc_smooth '
  'qacc qfrc_constraint sensordata subtree_linvel cacc cfrc_ext cfrc_int '
  'energy step.time step.qvel step.qpos step.act'
).split()
_FIELDS = (*_ARRAYS, *_TABLE_COLUMNS)
_EVERY = 1 if tiers.SCHEDULED else 4  # the scheduled tier takes every case
_PARAMETERS = (
  'body_mass actuator_gear dof_damping opt.gravity geom_friction eq_solref '
  'opt.timestep'
).split()


@functools.cache
def _sound():
  return traces.only(traces.record(fixture.model('sensed'), 12), 'output/')


def _plant(arrays, field, share, rng):
  """Moves one column of a field, by a share of the field's largest number."""
  if field in _TABLE_COLUMNS:
    name, column = _TABLE_COLUMNS[field]
    values = arrays[f'output/{name}'][..., column]
    size = 1 if field == 'contact.normal' else np.nanmax(np.abs(values))
    values -= share * size
  else:
    values = arrays[f'output/{field}']
    sizes = np.abs(values).max(axis=0)
    column = rng.choice(np.flatnonzero(sizes > sizes.max() / 10))
    values[:, column] += share * sizes.max()


class _DraftTest(traces.TestCase):
  def draft(self, result):
    """Returns the file that --write_accept makes, for any model's name."""
    document = tomllib.loads(drafts.draft([result]))
    for entry in document['accept']:
      entry['model'] = '*'
    path = self.folder / 'draft.toml'
    path.write_text(tomli_w.dumps(document))
    return path


class PropertyTest(_DraftTest):
  def setUp(self):
    super().setUp()
    self.enter_context(fixture.without_causes())

  @parameterized.parameters(*[*enumerate(_FIELDS)][::_EVERY])
  def test_in_any_output(self, seed, field):
    rng, known = np.random.default_rng(seed), traces.copied(_sound())
    _plant(known, field, 1e-3 if field != 'qacc' else 2e-2, rng)
    found = self.check(_SENSED, known)
    self.assert_verdict(found, 'differs')
    accept = self.draft(found)
    self.assert_verdict(self.check(_SENSED, known, accept=accept), 'match')

    for other in (field, *rng.choice(_FIELDS, 3, replace=False)):
      arrays = traces.copied(known)
      _plant(arrays, other, 0.5, rng)
      with self.subTest(other=other):
        result = self.check(_SENSED, arrays, accept=accept)
        self.assert_verdict(result, 'differs')

  @parameterized.parameters(*[*enumerate(sorted(faults.IN_MODEL))][::_EVERY])
  def test_in_any_parameter(self, seed, kind):
    rng, mjm = np.random.default_rng(seed), fixture.model('everything')
    seen, options = faults.survey(mjm), {'steps': 30}
    known = faults.plant(mjm, kind, rng, seen)
    accept = self.draft(cpu.check(mjm, backend_model=known, **options))
    options['accept'] = accept
    self.assert_verdict(cpu.check(mjm, backend_model=known, **options), 'match')

    for field in rng.choice(_PARAMETERS, 2, replace=False):
      variant = fixture.variant(known, field, scale=1.05)
      with self.subTest(field=field):
        result = cpu.check(mjm, backend_model=variant, **options)
        self.assert_verdict(result, 'differs')


class ExampleTest(_DraftTest):
  def _assert_only_accepted(self, arrays, accept):
    result = self.check(_SENSED, arrays, accept=accept)
    self.assertEqual({bool(each.accepted) for each in result.findings}, {True})
    # these traces have no step, without which nothing matches
    self.assert_verdict(result, 'inconclusive')
    self.assertIn('step', result.reason)

  def _moved(self, **shifts):
    mjm = fixture.model('sensed')
    for body, shift in shifts.items():
      mjm = fixture.variant(mjm, 'body_pos', (mjm.body(body).id, 0), 1, shift)
    return mjm

  @parameterized.parameters(
    {'upper': 0.1},
    {'upper': 1e-4, 'lower': 0.1},
    {'upper': 1e-4, 'lower': 1e-4},
  )
  def test_a_body_is_moved_under_an_accepted_offset(self, **shifts):
    accept = self.accept({'xpos': 2e-4}, ['body upper'])
    known, wrong = (
      traces.record(each, 20)
      for each in (self._moved(upper=1e-4), self._moved(**shifts))
    )
    names = 'output/xpos output/xquat output/geom_xpos output/site_xpos'.split()
    flag = f'--accept={accept}'
    self._assert_only_accepted(traces.only(known, *names), accept)
    ran = self.cli(_SENSED, traces.only(wrong, *names), flag)
    self.assertEqual(ran.code, 1, ran.out)
    self.assertIn(f'xpos of body {list(shifts)[-1]} ', ran.out)

  @parameterized.parameters('geom_pos', 'site_pos', 'body_ipos', 'jnt_pos')
  def test_what_that_body_carries_is_moved(self, field):
    mjm, known = fixture.model('sensed'), self._moved(upper=1e-4)
    accept = self.draft(cpu.check(mjm, backend_model=known, steps=20))
    wrong = fixture.variant(known, field, (-1, 0), shift=0.1)
    result = cpu.check(mjm, backend_model=wrong, steps=20, accept=accept)
    self.assert_verdict(result, 'differs')

  @parameterized.parameters('normal', 'dist', 'pos', 'friction')
  def test_a_contact_is_wrong_under_an_accepted_count(self, name):
    arrays = traces.only(_sound(), 'output/contact')
    contacts = arrays['output/contact']
    deepest = np.nan_to_num(contacts[..., batch.DIST]).argmin(axis=1)
    contacts = contacts[np.arange(len(contacts)), deepest, None]
    arrays['output/contact'] = contacts
    accept = self.accept({'contact.count': 4})
    flag = f'--accept={accept}'
    self._assert_only_accepted(arrays, accept)

    if name == 'normal':
      half = np.sqrt(0.5)
      turn = np.array([[half, 0, half], [0, 1, 0], [-half, 0, half]])
      frames = contacts[..., batch.CONTACT['frame']]
      frames[:] = (frames.reshape(-1, 3, 3) @ turn).reshape(frames.shape)
    else:
      contacts[..., batch.CONTACT[name]] -= 0.1
    ran = self.cli(_SENSED, arrays, flag)
    self.assertEqual(ran.code, 1, ran.out)
    self.assertIn(f'contact.{name} of', ran.out)

  @parameterized.parameters(
    ('qacc', 'qfrc_constraint'),
    ('qacc', 'step.qvel'),
    ('qfrc_smooth', 'qacc_smooth'),
    ('qfrc_smooth', 'qacc'),
    ('qfrc_smooth', 'step.qvel'),
  )
  def test_a_field_that_only_restates_an_accepted_one(self, known, wrong):
    mjm = fixture.model('sensed')

    def change(record, shift=0):
      other = copy.copy(mjm)
      if known == 'qacc':
        other.opt.iterations = 0
        other.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)
      states = record.states
      if known == 'qfrc_smooth':
        states = states.replace({'qfrc_applied': states['qfrc_applied'] + 1e-3})
      stepped = 'step.qvel' in record.arrays
      made = cpu.Backend(other, None).evaluate(states, stepped)
      if wrong in made.arrays:
        made.arrays[wrong][:, -1] += shift
      return made.replace(states=record.states)

    options = {'steps': 12, 'keyframe': 0, 'levels': (1, 2)}
    accept = self.draft(cpu.check(mjm, cpu.faulty(record=change), **options))
    for shift, verdict in ((0, 'match'), (1e5, 'differs')):
      engine = cpu.faulty(record=functools.partial(change, shift=shift))
      self.assert_verdict(
        cpu.check(mjm, engine, accept=accept, **options), verdict
      )

  def test_a_finding_that_an_accepted_parameter_explains_hides_nothing(self):
    mjm = fixture.model('damped_pendulum')
    variant = fixture.variant(mjm, 'dof_damping', 0, 3)

    def change(record):
      if 'step.qpos' in record.arrays:
        record.arrays['step.qpos'][len(record) // 2 + 1 :][:1] += 0.1 * (
          len(record) > 50
        )

    options = {'backend_model': variant, 'steps': 100, 'levels': (1, 2)}
    options['accept'] = self.accept({'qfrc_passive': 10})
    self.assert_verdict(cpu.check(mjm, **options), 'match')
    result = cpu.check(mjm, cpu.faulty(record=change), **options)
    self.assert_fails(result, 'step.qpos')

  def test_a_parameter_that_is_within_the_bound_only_in_slow_states(self):
    mjm = fixture.model('damped_pendulum')
    variant = fixture.variant(mjm, 'dof_damping', 0, 3)
    accept = self.accept({'qfrc_passive': 0.05})
    result = cpu.check(mjm, backend_model=variant, accept=accept)
    self.assertEqual(fixture.failed(result), ['qfrc_passive'])

  def test_no_bound_accepts_a_nan_rollout(self):
    arrays = traces.record(fixture.model('sensed'), 20)
    arrays['output/xpos'][:, -1] += 1e-4
    arrays['rollout/qpos'][-2:] = np.nan
    ran = self.cli(_SENSED, arrays, f'--accept={self.accept({"*": 1e300})}')
    self.assertEqual(ran.code, 1)
    self.assertIn('rollout.qpos', ran.out)


if __name__ == '__main__':
  absltest.main()
