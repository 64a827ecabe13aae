"""The entries of the known faults, and their tests on a planted backend."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import tomli_w

from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.explain import catalogue
from mujoco_parity.explain.faults import entries
from mujoco_parity.explain.faults import recognition
from mujoco_parity.explain.faults import rules
from tests import cpu
from tests import fixture

_BY_NAME = {each.name: each for each in entries.everything()}


def _check(fault, engine, backend=None, **options):
  backend = backend or fault.backend
  mjm = mujoco.MjModel.from_xml_string(fault.model)
  with cpu.registered(**{backend: engine}):
    return fixture.check(mjm, backend=backend, keyframe=0, steps=1, **options)


def _damping_times(scale):
  return cpu.faulty(model=lambda mjm: mjm.actuator_damping.__imul__(scale))


def _reading(value):
  return cpu.faulty(record=lambda r: r.arrays['sensordata'].fill(value))


def _centripetal_times(scale):
  def change(record):
    # the anchor is at rest and in place, so that term is all of the first row
    cpu.row_column(record, 'aref')[:, :1] *= scale

  return cpu.faulty(record=change)


class EntriesTest(parameterized.TestCase):
  @parameterized.named_parameters(_BY_NAME.items())
  def test_it_is_whole(self, fault):
    mjm = mujoco.MjModel.from_xml_string(fault.model)
    self.assertEqual(mjm.nkey, 1)
    for text in (fault.symptom, fault.mechanism, fault.remedy):
      self.assertRegex(text, r'^\S.*\.$')
    self.assertIn(
      fault.wrong, (results.BACKEND, results.REFERENCE, results.NEITHER)
    )
    self.assertNotEmpty(fault.shown)
    self.assertNoCommonElements(fault.shown, fault.absent)
    self.assertIn(fault.cause_id, (None, *catalogue.IDS))
    if test := fault.test:
      self.assertNotIn(fault.id, catalogue.TESTED)
      self.assertIsNone(fault.cause)
      ways = test.edit, test.patch, test.cure, test.rule, test.error
      self.assertIn(test.rule, (None, *rules.RULES))
      self.assertLen(list(filter(None, ways)), 1)
      self.assertContainsSubset(test.fields, {*fields.STAGES, *fields.BY_NAME})
      self.assertTrue(recognition.can_show(test, mjm))

  def test_names_are_unique(self):
    self.assertLen(entries.everything(), len(_BY_NAME))

  def test_another_format_is_refused(self):
    with self.assertRaisesRegex(ValueError, 'format 2, not 1'):
      entries.parse('format = 2')


class RecognitionTest(fixture.TestCase):
  @parameterized.parameters(
    ('mjx_ignored_actuator_damping', _damping_times, 0, 0.01),
    ('warp_sensors_without_contacts', _reading, 1, 0.99),
    ('warp_inside_mesh_site', _reading, 0, 0.01),
    ('mjx_connect_acceleration', _centripetal_times, 0, 0.01),
  )
  def test_it_is_named_and_a_near_miss_is_not(self, name, engine, own, near):
    fault = _BY_NAME[name]
    named = _check(fault, engine(own)).findings[0]
    self.assertEqual(entries.named(fault.backend, named.cause), fault)
    self.assertIn(fault.mechanism, named.cause.evidence)
    self.assertEqual(named.wrong, fault.wrong)
    other = _check(fault, engine(near)).findings[0]
    self.assertEqual((other.field, other.cause), (named.field, None))

  def test_another_engine_does_not_have_it(self):
    fault = _BY_NAME['mjx_ignored_actuator_damping']
    result = _check(fault, _damping_times(0), 'warp')
    self.assertEqual(result.findings[0].cause.id, 'ignored_feature')

  @parameterized.parameters(
    ('ignored_actuator_damping', 0, 'match'),
    ('ignored_feature', 0, 'match'),
    ('ignored_actearly', 0, 'differs'),
    ('ignored_actuator_damping', 0.01, 'differs'),
  )
  def test_it_is_accepted_by_its_id(self, cause, scale, verdict):
    entry = {'model': '*', 'backend': '*', 'cause': cause, 'reason': 'known'}
    entry |= {'max_effect': 1.0, 'max_share': 1.0}
    path = self.folder / 'accepted.toml'
    path.write_text(tomli_w.dumps({'version': 2, 'accept': [entry]}))
    fault = _BY_NAME['mjx_ignored_actuator_damping']
    result = _check(fault, _damping_times(scale), accept=path, levels=(1,))
    self.assert_verdict(result, verdict)

  def test_an_exception_is_named_by_its_place_and_the_model(self):
    fault = _BY_NAME['mjx_ray_without_material']
    bare = mujoco.MjModel.from_xml_string(fault.model)
    asset = '<asset><material name="any"/></asset></mujoco>'
    clad = mujoco.MjModel.from_xml_string(
      fault.model.replace('</mujoco>', asset)
    )
    said = 'TypeError in mujoco.mjx._src.ray.ray, line 2: Slice size at index 0'
    self.assertEqual(recognition.known_error('mjx', bare, said).id, fault.id)
    self.assertIsNone(recognition.known_error('mjx', clad, said))
    elsewhere = said.replace('ray.ray', 'ray.ray_geom')
    self.assertIsNone(recognition.known_error('mjx', bare, elsewhere))


if __name__ == '__main__':
  absltest.main()
