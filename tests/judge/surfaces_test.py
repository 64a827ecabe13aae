"""Contacts that act from within their gap, and surfaces that stick or move."""

from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import pairs
from mujoco_parity.core import states
from mujoco_parity.core.record import Record
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.reference import staged
from tests import cpu
from tests import fixture

_SCENE = """<mujoco><option gravity="0 0 0"/><worldbody>
  <geom name="floor" type="plane" size="1 1 1" {floor}/>
  <body name="pad" pos="0 0 {height}" euler="0 0 40"><freejoint/>
    <geom name="pad" size=".0625" condim="4" {pad}/>
  </body>
  {beside}
</worldbody>{rest}</mujoco>"""
_SUCKER = """<actuator>
  <adhesion body="pad" ctrlrange="0.5 1" gain="5"/></actuator>"""
_SENSOR = '<sensor><contact body1="pad"/></sensor>'
_CLOTH = """<geom size=".1" pos="2 0 .915"/>
  <flexcomp name="cloth" type="grid" count="3 3 1" spacing=".1 .1 .1"
    pos="2 0 1.02" dim="2" radius=".01"><edge equality="true"/></flexcomp>"""
_STICKY, _MOVING = 'adhesion="3"', 'surfacevel=".2 .1 0 .3 0 1"'
_HAS_SURFACES = hasattr(mujoco.MjModel, 'geom_adhesion')


def _model(height=0.06, floor='', pad='', beside='', rest=''):
  if not _HAS_SURFACES and any(s in floor + pad for s in (_STICKY, _MOVING)):
    raise absltest.SkipTest('this MuJoCo has no such surfaces')
  return mujoco.MjModel.from_xml_string(
    _SCENE.format(height=height, floor=floor, pad=pad, beside=beside, rest=rest)
  )


def _check(mjm, engine=cpu.Backend, **options):
  return cpu.check(mjm, engine, steps=1, levels=(1, 2), **options)


def _pair(attributes):
  return f'<contact><pair geom1="floor" geom2="pad" {attributes}/></contact>'


def _close_gaps(mjm):
  mjm.geom_gap[:] = mjm.pair_gap[:] = 0


class GapTest(fixture.TestCase):
  @parameterized.named_parameters(
    ('actuator', {'floor': 'gap=".02"', 'pad': 'gap=".02"', 'rest': _SUCKER}),
    ('sensor', {'pad': 'gap=".04"', 'rest': _SENSOR}),
    ('explicit_pair', {'rest': _SUCKER + _pair('gap=".04"')}),
    ('adhesion', {'pad': f'gap=".04" {_STICKY}'}),
  )
  def test_a_contact_that_is_read_must_be_there(self, scene):
    mjm = _model(0.09, **scene)
    self.assert_verdict(_check(mjm), 'match')
    result = _check(mjm, cpu.faulty(model=_close_gaps))
    self.assert_fails(result, 'contact.count')

  def test_one_that_nothing_reads_need_not(self):
    mjm = _model(0.09, pad='gap=".04"')
    self.assert_verdict(_check(mjm, cpu.faulty(model=_close_gaps)), 'match')

  @parameterized.parameters((0.0625, False), (0.062, True))
  def test_an_adhesive_contact_may_lose_friction_at_its_margin_alone(
    self, height, fails
  ):
    def change(record):
      dim = cpu.contact_columns(record, 'dim')
      dim[:] = 5 - dim

    mjm = _model(height, pad=f'gap=".04" {_STICKY}')
    result = _check(mjm, cpu.faulty(record=change))
    self.assertEqual('contact.dim' in fixture.failed(result), fails)


class SurfaceTest(fixture.TestCase):
  @parameterized.parameters(
    {'floor': _STICKY, 'pad': 'adhesion="2"'},
    {'floor': _STICKY, 'pad': 'adhesion="2" priority="1"'},
    {'floor': _STICKY, 'rest': _pair('adhesion="7"')},
    {'floor': _MOVING, 'pad': 'surfacevel="0 .4 .1 2 1 -3"'},
  )
  def test_ours_are_those_of_mujocos_contact(self, **scene):
    mjm = _model(**scene)
    mjd = mujoco.MjData(mjm)
    mujoco.mj_forward(mjm, mjd)
    record = pipeline.whole(
      evaluator.installed(mjm), mjm, states.initial(mjm), False
    )
    ours = pairs.with_surfaces(mjm, record)[0, 0, batch.TABLES['contact'] :]
    self.assertEqual(ours[0], mjd.contact.adhesion[0])
    if hasattr(mjd.contact, 'surfacevel'):
      np.testing.assert_allclose(ours[1:], mjd.contact.surfacevel[0], atol=1e-9)

  @parameterized.product(
    (
      {'depth': staged.Depth.FULL, 'scene': {'floor': f'{_STICKY} {_MOVING}'}},
      {'depth': staged.Depth.CONTACTS, 'scene': {'beside': _CLOTH}},
    ),
    compiled=(True, False),
  )
  def test_mujoco_takes_the_backends_contacts(self, depth, scene, compiled):
    if not compiled:
      self.enter_context(mock.patch.object(evaluator, 'host', lambda: None))
    mjm = _model(rest=_SUCKER, **scene)
    engine, start = evaluator.installed(mjm), states.initial(mjm)
    self.assertEqual(staged.deepest(engine, mjm, start, True), depth)

    own = pipeline.whole(engine, mjm, start, False)
    poses = {name: own.arrays[name] for name in ('geom_xpos', 'geom_xmat')}
    given = Record(start, poses, own.contacts.copy())
    cpu.contact_columns(given, 'frame')[0, 0] = np.eye(3).ravel()
    ours = staged.run(engine, mjm, depth, start.parts, given, False)
    pull = ours.record.arrays['actuator_moment'][0, :3]
    np.testing.assert_allclose(np.abs(pull), [1, 0, 0])
    # a flex keeps its own contacts
    self.assertEqual(ours.row_count, batch.counts(own.rows))

  @parameterized.parameters(
    ('geom_adhesion', 'qfrc_passive'), ('geom_surfacevel', 'efc_vel')
  )
  def test_a_wrong_surface_is_found(self, name, field):
    def change(mjm):
      getattr(mjm, name)[:] *= 1.001

    mjm = _model(floor=f'{_STICKY} {_MOVING}')
    self.assert_fails(_check(mjm, cpu.faulty(model=change)), field)


if __name__ == '__main__':
  absltest.main()
