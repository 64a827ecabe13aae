"""The arbiter blames the engine that has a fault, and never the other."""

import json
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity.arbiter import contacts
from mujoco_parity.arbiter import geometry
from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter import votes
from mujoco_parity.core import batch
from mujoco_parity.engines import registry
from tests import blames
from tests import cpu
from tests import faults
from tests import fixture

_ROBOT = """<mujoco><default><joint damping=".1" range="-20 20"/></default>
  <worldbody><geom type="plane" size="1 1 1"/>
    <body pos="0 0 .045"><freejoint/><geom type="capsule" size=".05 .1"
        zaxis="1 0 0"/>
      <body name="leg" pos=".2 0 0"><joint name="knee" axis="0 1 0"/>
        <geom size=".05" pos=".05 0 0"/><site name="foot"/></body></body>
  </worldbody>
  <actuator><position joint="knee" kp="5" ctrlrange="-1 1"/></actuator>
  <sensor><velocimeter site="foot"/></sensor>
</mujoco>"""
_SCENE = """<mujoco><option {option}/>
  <asset><hfield name="ground" nrow="3" ncol="3" size=".3 .3 .02 .1"
    elevation="0 .3 1 .2 .1 .5 .9 0 .4"/></asset>
  <worldbody><geom {floor}/>
    <body pos=".01 .02 .049" euler="0 0 20"><freejoint/><geom {geom}/></body>
  </worldbody><keyframe><key qvel="1 .4 -.2 1 2 3"/></keyframe>
</mujoco>"""
_LARGER = {'smooth_force': 0.1, 'constraint_force': 0.1}
_PLANE = 'type="plane" size="1 1 1"'
_TABLE = 'type="box" size=".3 .3 .1" pos="0 0 -.1"'
_GROUND = 'type="hfield" hfield="ground"'
_BOX = 'type="box" size=".09 .09 .05"'


def _scene(floor=_PLANE, geom=_BOX, option=''):
  text = _SCENE.format(floor=floor, geom=geom, option=option)
  return mujoco.MjModel.from_xml_string(text)


def _findings(mjm, engine, **options):
  options = {'keyframe': 0, 'steps': 1, 'shadow': 'emulated', **options}
  with fixture.without_causes():
    return cpu.check(mjm, engine, **options).findings


def _in_contacts(change):
  def changed(record):
    change(record)
    return record.replace(rows=None)

  return cpu.faulty(record=changed)


def _all_but_the_first(record):
  record.contacts[:, 1:, batch.DIST] = 1


def _moved(by):
  return lambda record: cpu.contact_columns(record, 'pos').__iadd__(by)


def _ball_on_plane(mjm, *deeper):
  """Returns a pair in which each engine's contact is too deep by a length."""
  plane, ball = (
    shapes.Shape(mjm, geom, np.array([0, 0, height]), np.eye(3))
    for geom, height in enumerate((0, 0.04))
  )
  up, *tangents = np.eye(3)[[2, 0, 1]]
  ours, theirs = (
    [contacts.Contact(-0.01 - by, -0.005 * up, up, np.array(tangents))]
    for by in deeper
  )
  return contacts.Pair(plane, ball, ours, theirs, contacts.Room(*[1e-5] * 4))


def _ruling(*states):
  """Returns the ruling on states, each with both engines' excess of depth."""
  mjm = _scene(geom='size=".05"')
  return votes.counted([geometry.vote(_ball_on_plane(mjm, *s)) for s in states])


class PlantedTest(parameterized.TestCase):
  @classmethod
  def setUpClass(cls):
    super().setUpClass()
    cls.mjm = mujoco.MjModel.from_xml_string(_ROBOT)
    cls.seen = faults.survey(cls.mjm)

  @parameterized.parameters(
    (side, kind) for side, kinds in blames.KINDS.items() for kind in kinds
  )
  def test_the_faulty_side_is_blamed(self, side, kind):
    rng = np.random.default_rng(1)
    # so that so few states show it
    self.enter_context(mock.patch.dict(faults.SIZES, _LARGER))
    result = blames.check(self.mjm, side, kind, rng, self.seen, steps=40)
    said = '\n'.join(fixture.lines(result))
    self.assertEqual(blames.outcome(result, side), 'right', said)
    self.assertEqual(result.verdict, 'differs')


class GeometryTest(parameterized.TestCase):
  @parameterized.parameters(
    (_TABLE, _BOX, _all_but_the_first, 'neither'),
    (_TABLE, _BOX, _moved((0.3, 0, 0)), 'backend'),
    (_PLANE, 'size=".05"', _moved((1e-4, 0, 0)), 'backend'),
    (_GROUND, 'size=".05"', _moved((0, 0, 2e-3)), 'backend'),
  )
  def test_other_points_may_be_true(self, floor, geom, change, wrong):
    finding = _findings(_scene(floor, geom), _in_contacts(change))[0]
    self.assertEqual(finding.wrong, wrong, finding.wrong_evidence)

  def test_a_rare_false_contact_is_found_among_valid_ones(self):
    mjm = _scene(_TABLE)
    qpos = np.tile(mjm.key_qpos, (200, 1))
    qpos[:, 0] = np.arange(200) * 1e-4

    def change(record):
      _all_but_the_first(record)
      is_rare = np.isclose(record.states['qpos'][:, 0], 150e-4)
      cpu.contact_columns(record, 'pos')[is_rare] += (0.3, 0, 0)
      if 'step.qvel' in record.arrays:  # so that it has the least effect
        record.arrays['step.qvel'][~is_rare] += 1

    options = {'keyframe': None, 'steps': None, 'levels': (1,)}
    finding = _findings(
      mjm, _in_contacts(change), states={'qpos': qpos}, **options
    )[0]
    self.assertEqual(finding.wrong, 'backend')
    self.assertIn('in 1 only the backend is wrong', finding.wrong_evidence)
    self.assertIn('Of 200 states', finding.wrong_evidence)

  @parameterized.parameters(
    (0, 2e-3, 'backend'),
    (2e-4, 2e-3, 'backend'),
    (1e-3, 2e-3, None),
  )
  def test_of_two_faulty_engines_only_the_far_worse_is_blamed(
    self, ours, theirs, wrong
  ):
    # each engine has a false contact in a state of its own
    ruling = _ruling((ours, 0), (0, theirs))
    self.assertEqual(ruling.wrong, wrong)
    self.assertEqual('in 1 only MuJoCo is wrong' in ruling.evidence, ours > 0)

  @parameterized.parameters(
    (9e-3, 8e-3, 'backend'),  # a flaw that both share is no difference
    (9e-3, 1e-3, None),
  )
  def test_a_state_in_which_both_are_off_never_blames_by_itself(
    self, ours, theirs, wrong
  ):
    self.assertEqual(_ruling((ours, theirs), (0, 1e-4)).wrong, wrong)

  def test_a_pair_that_the_model_filters_has_no_true_contact(self):
    mjm = _scene(geom='size=".05" contype="2" conaffinity="2"')

    def ignore_masks(model):
      model.geom_contype[:] = model.body_contype[:] = 3

    finding = _findings(mjm, cpu.faulty(model=ignore_masks))[0]
    self.assertEqual(finding.wrong, 'backend')
    self.assertIn('kept from colliding', finding.wrong_evidence)


class CautionTest(parameterized.TestCase):
  def test_mujoco_is_not_blamed_for_an_input_that_the_backend_gave_it(self):
    # the backend's own later stages never saw this
    def spoil(record):
      record.arrays['cinert'][:, -1] *= 1.01

    found = _findings(_scene(), cpu.faulty(record=spoil))
    self.assertEqual(found[0].wrong, 'backend')
    self.assertIn('qfrc_bias', [each.field for each in found])
    self.assertEqual({each.wrong for each in found[1:]}, {None})

  def test_two_wrong_engines_are_not_decided(self):
    mjm = _scene()
    heavier, lighter = (
      fixture.variant(mjm, 'opt.gravity', 2, scale) for scale in (1.01, 0.99)
    )
    with blames.in_reference(mjm, heavier):
      finding = _findings(mjm, cpu.Backend, backend_model=lighter)[0]
    self.assertEqual((finding.field, finding.wrong), ('qfrc_bias', None))
    self.assertIn('Both are off', finding.wrong_evidence)

  def test_a_feature_that_the_backend_ignores_does_not_blame_mujoco(self):
    mjm = _scene(geom=_BOX + ' fluidshape="ellipsoid"', option='density="50"')
    engine = cpu.faulty(model=lambda model: model.geom_fluid.fill(0))
    finding = _findings(mjm, engine)[0]
    self.assertEqual((finding.field, finding.wrong), ('qfrc_passive', None))
    self.assertIn('no test for a model with geom_fluid', finding.wrong_evidence)

  def test_a_symmetry_decides_where_no_formula_does(self):
    mjm = _scene(geom=_BOX + ' fluidshape="ellipsoid"', option='density="50"')

    def by_place(record):
      record.arrays['qfrc_passive'][:, 4] += 0.1 + record.states['qpos'][:, 0]

    finding = _findings(mjm, cpu.faulty(record=by_place))[0]
    self.assertEqual(finding.wrong, 'backend')
    self.assertIn('scene is moved', finding.wrong_evidence)

  def test_a_newer_mujoco_may_have_changed_its_formulas(self):
    mjm = _scene()
    with (
      blames.in_reference(mjm, fixture.variant(mjm, 'body_mass', 1, 1.01)),
      mock.patch.object(registry, 'untested_version', return_value='newer'),
    ):
      self.assertIsNone(_findings(mjm, cpu.Backend)[0].wrong)

  @parameterized.parameters((0, 'neither'), (500, None))
  def test_two_solves_that_the_model_cuts_short(self, fault, wrong):
    def shorten(model):
      model.opt.ls_iterations = 1 if model.opt.iterations == 1 else 50

    def spoil(record):
      record.arrays['qacc'] += fault

    engine = cpu.faulty(model=shorten, record=spoil)
    mjm = _scene(option='iterations="1"')
    finding = cpu.check(mjm, engine, keyframe=0, steps=1).findings[0]
    self.assertEqual((finding.field, finding.wrong), ('qacc', wrong))
    self.assertIn('over the least', finding.wrong_evidence)


class ReportTest(fixture.TestCase):
  def test_every_form_of_a_report_has_the_ruling(self):
    mjm = _scene()
    variant = fixture.variant(mjm, 'opt.gravity', 2, 1.01)
    self.enter_context(cpu.registered())
    report = mujoco_parity.check(
      mjm, backend=cpu.NAME, backend_model=variant, steps=1
    )
    self.assertIn('arbiter: the backend is wrong: In state 0', str(report))
    for name in ('report.xml', 'report.html'):
      report.save(self.folder / name)
      self.assertIn('the backend is wrong', (self.folder / name).read_text())
    finding = json.loads(report.to_json())['results'][0]['findings'][0]
    self.assertEqual(finding['wrong'], 'backend')
    self.assertIn("the bodies' weight", finding['wrong_evidence'])

  def test_a_world_that_depends_on_its_batch_is_the_backends_fault(self):
    class Engine(cpu.Backend):
      def start(self, states):
        return super().start(
          states.replace({'qvel': states['qvel'] + (len(states) > 1)})
        )

    found = _findings(_scene(), Engine, levels=(1,), also='batch')
    self.assertEqual((found[0].stage, found[0].wrong), ('batch', 'backend'))


if __name__ == '__main__':
  absltest.main()
