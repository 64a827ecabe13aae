"""A cause is named for its mechanism, and never for a fault in the same place.

Each planted fault is the hardest kind to tell apart. It is in the same field as
the cause, and goes away under the very change that removes the cause.
"""

from collections.abc import Callable
import dataclasses

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.commands.hunt import merging
from mujoco_parity.core import batch
from mujoco_parity.engines.backend import Traits
from mujoco_parity.engines.colliders import Way
from mujoco_parity.explain import catalogue
from tests import cpu
from tests import fixture

_DISABLE = mujoco.mjtDisableBit
_SCENE = """<mujoco><option {option}/>
  <asset><hfield name="ground" nrow="9" ncol="9" size=".2 .2 .01 .1"/>
    <mesh name="wedge" scale=".05 .05 .05"
      vertex="-1 -1 -1 1 -1 -1 -1 1 -1 1 1 -1 0 -1 1 0 1 1"/></asset>
  <worldbody><geom {floor}/>
    <body name="b" pos="0 0 .049" euler="0 0 20" {body}><freejoint/>
      <geom {geom}/></body>{bodies}
  </worldbody>{more}
  <keyframe><key qvel="{qvel}"/></keyframe>
</mujoco>"""
_PARTS = {
  'option': '',
  'floor': 'type="plane" size="1 1 1"',
  'body': '',
  'geom': 'size=".05"',
  'bodies': '',
  'more': '',
  'qvel': '.1 0 0 0 0 0',
}
_TABLE = 'type="box" size=".1 .1 .1" pos="0 0 -.1"'
_GROUND = 'type="hfield" hfield="ground"'
_BOX = 'type="box" size=".09 .09 .05"'
_PUCK = 'type="cylinder" size=".05 .05"'
_ROD = 'type="capsule" size=".05 .05" zaxis="1 0 0"'
_SLIDING = {'geom': _BOX, 'qvel': '1 .4 -.2 1 2 3'}
_PENDULUM = """<mujoco><compiler angle="radian"/><option integrator="RK4"/>
  <worldbody><body><joint range="-1 0.5"/><geom size=".1"/></body></worldbody>
  <keyframe><key qpos="0.499" qvel="2"/></keyframe>
</mujoco>"""


def _scene(**parts):
  return _SCENE.format(**_PARTS | parts)


def _check(text, engine, **others):
  with cpu.registered(engine, **others):
    mjm = mujoco.MjModel.from_xml_string(text)
    return fixture.check(mjm, backend=cpu.NAME, keyframe=0, steps=1)


def _cause(result):
  return result.findings[0].cause and result.findings[0].cause.id


def _adding(name, size):
  def change(record):
    if name in record.arrays:
      record.arrays[name] += size

  return change


def _scaling(name, scale):
  def change(record):
    record.arrays[name] *= scale

  return change


def _wrong_solve(record):
  record.arrays['qacc'] += 500
  return record.replace(iterations=np.full(len(record), 100))


def _deeper(by):
  def change(record):
    record.contacts[..., batch.DIST] -= by
    return record.replace(rows=None)

  return change


def _wrong_impedance(record):
  cpu.row_column(record, 'D')[:] *= 1.1


def _keeping(count, deeper=0):
  def change(record):
    order = np.argsort(record.contacts[0, :, batch.DIST], kind='stable')
    kept = record.contacts[:, order[:count]]
    return _deeper(deeper)(record.replace(contacts=kept))

  return change


def _reversed(record):
  return record.replace(contacts=record.contacts[:, ::-1].copy(), rows=None)


def _enabled(flag):
  return lambda mjm, _: not mjm.opt.disableflags & getattr(_DISABLE, flag)


def _setting(**options):
  def change(mjm):
    for name, value in options.items():
      setattr(mjm.opt, name, value)

  return change


def _level(mjm):
  mjm.geom_solimp[:, 0] = mjm.geom_solimp[:, :2].min(axis=1)


def _in_model(change):
  """Marks a symptom as a change to the backend's model, not to its record."""
  return {'model': change}


@dataclasses.dataclass(frozen=True)
class _Case:
  """A backend that has a symptom while `when(mjm, its own options)` holds.

  `mechanism` is the cause's own symptom. It is None where only a real engine
  has it; cases_test.py and contacts_test.py run those.
  """

  cause: str
  model: str
  fault: Callable | dict
  when: Callable = lambda *_: True
  mechanism: Callable | dict | None = None
  traits: Traits = Traits()
  device: str = 'cpu'

  def engine(self, symptom, when=None):
    case, when = self, when or self.when

    class Engine(cpu.Backend):
      TRAITS = case.traits

      def __init__(self, mjm, options):
        self._shows = when(mjm, options.extra)
        super().__init__(mjm, options)
        self.device = case.device

      def change_model(self, mjm):
        if self._shows and isinstance(symptom, dict):
          symptom['model'](mjm)

      def change_record(self, record):
        return self._shows and callable(symptom) and symptom(record)

    return Engine


def _of_contacts(cause, **parts):
  """Returns a pair of the cause's types, whose contacts are 1 mm too deep."""
  traits = Traits(colliders=dict.fromkeys(Way))
  return _Case(cause, _scene(**parts), _deeper(1e-3), traits=traits)


_SEARCHES = Traits(convex_search=True)
_CASES = (
  _Case(
    'tf32',
    _scene(),
    _scaling('qfrc_bias', 1.5),
    lambda _, extra: 'precision' not in extra,
    _scaling('qfrc_bias', 1.001),
    Traits(full_precision={'precision': 'highest'}),
    'cuda:0',
  ),
  _Case(
    'inner_forward_pass',
    _PENDULUM,
    # the inner passes differ too, but they do not give this step
    lambda r: (
      _adding('step.qvel', 1)(r) or (r.rows.size and _wrong_impedance(r))
    ),
    mechanism=_in_model(lambda mjm: mjm.jnt_solref.__imul__([0.5, 1])),
  ),
  _Case(
    'unbalanced_step',
    _scene(option='iterations="1" integrator="implicitfast"', **_SLIDING),
    _adding('step.qvel', 1),
    lambda mjm, _: mjm.opt.iterations < 100,
  ),
  _Case(
    'mean_inertia',
    _scene(
      bodies='<body pos="0 0 3"><joint armature="1e9"/><geom size="1"/></body>',
      qvel='.1 0 0 0 0 0 0',
    ),
    _wrong_solve,
    lambda mjm, _: mjm.opt.tolerance > 1e-9,
  ),
  _Case(
    'warm_start',
    _scene(),
    _wrong_solve,
    _enabled('mjDSBL_WARMSTART'),
    traits=Traits(always_warm_starts=True),
  ),
  _Case(
    'iteration_limit',
    _scene(**_SLIDING),
    _wrong_solve,
    lambda mjm, _: mjm.opt.iterations < 200,
    _in_model(_setting(iterations=1)),
  ),
  _Case(
    'line_search_limit',
    _scene(option='iterations="1"', **_SLIDING),
    _wrong_solve,
    lambda mjm, _: mjm.opt.ls_iterations < 200,
    _in_model(_setting(ls_iterations=1)),
  ),
  _Case(
    'noslip_limit',
    _scene(
      option='noslip_iterations="1"',
      bodies='<body pos="0 0 .147"><freejoint/><geom size=".05"/></body>',
      qvel='0 0 0 0 0 0 .05 0 0 0 0 0',
    ),
    _adding('qacc', 5e4),
    lambda mjm, _: mjm.opt.noslip_iterations < 50,
    _in_model(_setting(noslip_iterations=4)),
  ),
  _Case(
    'tolerance_clamp',
    _scene(option='solver="CG"', **_SLIDING),
    _wrong_solve,
    lambda _, extra: 'tolerance' not in extra,
    _in_model(_setting(tolerance=1.0)),
    Traits(least_tolerance=1.0),
  ),
  _Case(
    'small_friction',
    _scene(geom='size=".05" friction=".01" priority="1"'),
    _wrong_solve,
    lambda mjm, _: mjm.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL,
  ),
  _Case(
    'contact_order',
    _scene(
      geom=_BOX + ' euler=".1 .2 0"',
      more='<sensor><contact body1="b" num="2" data="dist pos"/></sensor>',
    ),
    _adding('sensordata', 0.01),
    lambda mjm, _: not mjm.sensor_intprm[0, 1],
    _reversed,
  ),
  _Case(
    'falling_impedance',
    _scene(geom='size=".05" solimp=".95 .8 .01" priority="1"'),
    _wrong_impedance,
    lambda mjm, _: (mjm.geom_solimp[:, 0] > mjm.geom_solimp[:, 1]).any(),
  ),
  _Case(
    'ignored_feature',
    _scene(body='gravcomp=".5"'),
    _in_model(lambda mjm: mjm.body_gravcomp.__imul__(2)),
    mechanism=_in_model(lambda mjm: mjm.body_gravcomp.fill(0)),
  ),
  _Case(
    'box_box_collider',
    _scene(floor=_TABLE, geom=_BOX),
    _keeping(4, deeper=1e-4),
    _enabled('mjDSBL_NATIVECCD'),
    _keeping(4),
    _SEARCHES,
  ),
  _Case(
    'ccd_iteration_limit',
    _scene(floor=_TABLE, geom=_PUCK),
    _deeper(1e-4),
    lambda mjm, _: mjm.opt.ccd_iterations < 100,
    _deeper(-1e-4),
    _SEARCHES,
  ),
  _Case(
    'contact_patch',
    _scene(floor=_TABLE, geom=_PUCK),
    _deeper(0.01),
    _enabled('mjDSBL_MULTICCD'),
    _keeping(2),
    _SEARCHES,
  ),
  _Case(
    'contact_cap',
    _scene(floor=_GROUND, geom=_BOX),
    _keeping(4, deeper=1e-3),
    mechanism=_keeping(4),
  ),
  _Case(
    'contact_limit',
    _scene(
      geom=_BOX,
      more='<custom><numeric name="max_contact_points" data="2"/></custom>',
    ),
    _keeping(2, deeper=1e-3),
    lambda mjm, _: mjm.numeric_data[0] > 0,
    _keeping(2),
    Traits(colliders={Way.CONTACT_LIMITS: None}),
  ),
  _Case(
    'box_face_depth',
    _scene(floor=_TABLE, geom=_BOX),
    _keeping(4, deeper=1e-3),
    _enabled('mjDSBL_NATIVECCD'),
    traits=_SEARCHES,
  ),
  _of_contacts('box_corners', geom=_BOX),
  _of_contacts('vertex_skin', geom='type="mesh" mesh="wedge"'),
  _of_contacts('capsule_tangent', geom='type="capsule" size=".02 .03"'),
  _of_contacts(
    'parallel_capsules',
    floor='type="capsule" size=".05 .1" pos="0 0 -.05" zaxis="1 0 0"',
    geom='type="capsule" size=".05 .05" euler="90 70 0"',
  ),
  _of_contacts(
    'short_projection', floor='type="capsule" size=".05 .001" pos="0 0 -.05"'
  ),
  _of_contacts('capsule_on_box', floor=_TABLE, geom=_ROD),
  _of_contacts('hfield_margin', floor=_GROUND, geom='size=".05" margin="1e-4"'),
  _of_contacts('hfield_prisms', floor=_GROUND),
)
# These need a batch of worlds or a second engine, and have tests of their own:
# the first four in worlds_test.py, the last in masks_test.py, the others below.
_APART = (
  'nan_warm_start static_geom blow_up stale_constants '
  'other_worlds scatter rounding algorithm stale_masks'
).split()


def _each(cases):
  return parameterized.named_parameters((case.cause, case) for case in cases)


class CatalogueTest(parameterized.TestCase):
  def test_every_cause_is_audited(self):
    self.assertCountEqual(
      catalogue.TESTED, [*(c.cause for c in _CASES), *_APART]
    )

  @_each(_CASES)
  def test_a_planted_fault_has_no_cause(self, case):
    findings = _check(case.model, case.engine(case.fault)).findings
    (entry,) = (e for e in catalogue.TABLE if case.cause in e.ids.split())
    (finding, *_) = (f for f in findings if f.stage in entry.stages)
    self.assertIsNone(finding.cause)
    self.assertIsNone(merging.known_cause(finding))
    self.assertNotEmpty(finding.needs)

  @_each(case for case in _CASES if case.mechanism)
  def test_the_mechanism_is_confirmed(self, case):
    result = _check(case.model, case.engine(case.mechanism))
    self.assertEqual(_cause(result), case.cause)
    for text in (
      result.findings[0].cause.evidence,
      result.findings[0].cause.remedy,
    ):
      self.assertRegex(text, r'^\S.*\.$')

  @parameterized.parameters(
    ('contact_patch', 'multiple contacts between convex geoms'),
    ('box_box_collider', 'nativeccd=enable'),
    ('small_friction', 'cone=pyramidal'),
  )
  def test_what_a_fault_goes_away_without_is_a_need(self, cause, need):
    (case,) = (each for each in _CASES if each.cause == cause)
    result = _check(case.model, case.engine(case.fault))
    self.assertIn(need, result.findings[0].needs)

  def test_a_contact_beside_the_geoms_is_no_patch(self):
    def move(record):
      cpu.contact_columns(record, 'pos')[..., :2] += 0.2
      return _keeping(2)(record)

    (case,) = (each for each in _CASES if each.cause == 'contact_patch')
    self.assertIsNone(_cause(_check(case.model, case.engine(move))))

  @parameterized.parameters(
    ('cuda:0', 1, 'scatter'), ('cuda:0', 99, None), ('cpu', 1, None)
  )
  def test_scatter(self, device, times, cause):
    runs = iter(range(times, -99, -1))
    wrong = _scaling('qfrc_bias', 1.001)
    case = _Case('', _scene(), None, device=device)
    engine = case.engine(lambda record: next(runs) > 0 and wrong(record))
    self.assertEqual(_cause(_check(case.model, engine)), cause)

  @parameterized.parameters((1, 'other_worlds'), (0, None))
  def test_other_worlds(self, most_alone, cause):
    engine = cpu.faulty(
      record=lambda r: len(r) > most_alone and _wrong_solve(r)
    )
    mjm = mujoco.MjModel.from_xml_string(_scene())
    result = cpu.check(mjm, engine, keyframe=0, steps=3, levels=(1,))
    self.assertEqual(_cause(result), cause)

  @parameterized.parameters((True, 'contact_patch'), (False, None))
  def test_a_gpu_runs_one_convex_collider(self, on_the_cpu_too, cause):
    colliders = set()

    class Engine(cpu.Backend):
      TRAITS = _SEARCHES

      def __init__(self, mjm, options):
        super().__init__(mjm, options)
        self.device = options.device or 'cuda:0'

      def change_record(self, record):
        patches = _enabled('mjDSBL_MULTICCD')(self.mjm, None)
        if self.device != 'cpu':
          colliders.add((self.mjm.opt.ccd_iterations, bool(patches)))
        if patches and (on_the_cpu_too or self.device != 'cpu'):
          return _keeping(2)(record)
        return None

    result = _check(_scene(floor=_TABLE, geom=_PUCK), Engine)
    self.assertEqual((result.verdict, _cause(result)), ('differs', cause))
    self.assertLen(colliders, 1)

  @parameterized.parameters((False, 'rounding'), (True, 'algorithm'))
  def test_rounding_or_algorithm(self, in_float64_too, cause):
    case = _Case('', _scene(), None, traits=Traits(in_float64='double'))
    wrong = _scaling('qfrc_bias', 1.001)
    double = case.engine(wrong, lambda *_: in_float64_too)
    result = _check(case.model, case.engine(wrong), double=double)
    self.assertEqual(_cause(result), cause)


if __name__ == '__main__':
  absltest.main()
