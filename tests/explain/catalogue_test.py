"""Each known cause is named only where its experiment confirms it."""

from collections.abc import Callable
from typing import NamedTuple

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.engines.backend import Traits
from mujoco_parity.explain import catalogue
from tests import cpu
from tests import fixture

_DISABLE = mujoco.mjtDisableBit
_SCENE = """<mujoco><option {option}/>
  <asset><hfield name="ground" nrow="9" ncol="9" size=".2 .2 .01 .1"/></asset>
  <worldbody><geom {floor}/>
    <body pos="0 0 .049" euler="0 0 20" {body}><freejoint/><geom {geom}/></body>
  </worldbody>
  <keyframe><key qvel=".1 0 0 0 0 0"/></keyframe>
</mujoco>"""
_TABLE = 'type="box" size=".1 .1 .1" pos="0 0 -.1"'
_BOX = 'type="box" size=".09 .09 .05"'
_PUCK = 'type="cylinder" size=".05 .05" euler="10 0 0"'
_PENDULUM = """<mujoco><compiler angle="radian"/><option integrator="RK4"/>
  <worldbody><body><joint range="-1 0.5"/><geom size=".1"/></body></worldbody>
  <keyframe><key qpos="0.499" qvel="2"/></keyframe>
</mujoco>"""


def _scene(
  option='', floor='type="plane" size="1 1 1"', body='', geom='size=".05"'
):
  return _SCENE.format(option=option, floor=floor, body=body, geom=geom)


def _check(text, engine, **others):
  with cpu.registered(engine, **others):
    mjm = mujoco.MjModel.from_xml_string(text)
    return fixture.check(mjm, backend=cpu.NAME, keyframe=0, steps=1)


def _cause(result):
  return result.findings[0].cause and result.findings[0].cause.id


def _wrong_solve(record):
  record.arrays['qacc'] += 5
  return record.replace(iterations=np.full(len(record), 100))


def _wrong_bias(record):
  record.arrays['qfrc_bias'] *= 1.001


def _wrong_depth(record):
  record.contacts[..., batch.DIST] -= 1e-3
  return record.replace(rows=None)


def _wrong_impedance(record):
  cpu.row_column(record, 'D')[:] *= 1.1


def _keeping(count):
  return lambda r: r.replace(contacts=r.contacts[:, :count], rows=None)


def _enabled(flag):
  return lambda mjm, _: not mjm.opt.disableflags & getattr(_DISABLE, flag)


def _pyramidal(mjm, _):
  return mjm.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL


class _Case(NamedTuple):
  """A backend that shows a symptom while `when(mjm, extra options)` holds."""

  cause: str
  model: str
  symptom: Callable
  when: Callable
  traits: Traits = Traits()
  device: str = 'cpu'

  def engine(self, when):
    case = self

    class Engine(cpu.Backend):
      TRAITS = case.traits

      def __init__(self, mjm, options):
        super().__init__(mjm, options)
        self.device = case.device

      def change_record(self, record):
        return when(self.mjm, self.options.extra) and case.symptom(record)

    return Engine


_SEARCHES = Traits(convex_search=True)
_CASES = (
  _Case(
    'tf32',
    _scene(),
    _wrong_bias,
    lambda _, extra: 'precision' not in extra,
    Traits(full_precision={'precision': 'highest'}),
    'cuda:0',
  ),
  _Case(
    'warm_start',
    _scene(),
    _wrong_solve,
    _enabled('mjDSBL_WARMSTART'),
    Traits(always_warm_starts=True),
  ),
  _Case(
    'iteration_limit',
    _scene(),
    _wrong_solve,
    lambda m, _: m.opt.iterations < 200,
  ),
  _Case(
    'noslip_limit',
    _scene('noslip_iterations="5"'),
    _wrong_solve,
    lambda m, _: m.opt.noslip_iterations < 200,
  ),
  _Case(
    'line_search_limit',
    _scene(),
    _wrong_solve,
    lambda m, _: m.opt.ls_iterations < 200,
  ),
  _Case(
    'tolerance_clamp',
    _scene(),
    _wrong_solve,
    lambda _, extra: 'tolerance' not in extra,
    Traits(least_tolerance=1e-6),
  ),
  _Case(
    'small_friction',
    _scene(geom='size=".05" friction=".01" priority="1"'),
    _wrong_solve,
    _pyramidal,
  ),
  _Case('cone', _scene(), _wrong_solve, _pyramidal),
  _Case(
    'box_box_collider',
    _scene(floor=_TABLE, geom=_BOX),
    _keeping(2),
    _enabled('mjDSBL_NATIVECCD'),
    _SEARCHES,
  ),
  _Case(
    'ccd_iteration_limit',
    _scene(floor=_TABLE, geom=_PUCK),
    _wrong_depth,
    lambda m, _: m.opt.ccd_iterations < 100,
    _SEARCHES,
  ),
  _Case(
    'contact_patch',
    _scene(floor=_TABLE, geom=_PUCK),
    _wrong_depth,
    _enabled('mjDSBL_MULTICCD'),
    _SEARCHES,
  ),
  _Case(
    'falling_impedance',
    _scene(geom='size=".05" solimp=".95 .8 .01" priority="1"'),
    _wrong_impedance,
    lambda m, _: (m.geom_solimp[:, 0] > m.geom_solimp[:, 1]).any(),
  ),
)
_EACH_CASE = parameterized.named_parameters((c.cause, c) for c in _CASES)


class CatalogueTest(parameterized.TestCase):
  @_EACH_CASE
  def test_it_is_confirmed(self, case):
    self.assertEqual(
      _cause(_check(case.model, case.engine(case.when))), case[0]
    )

  @_EACH_CASE
  def test_a_symptom_that_stays_is_unexplained(self, case):
    self.assertIsNone(_cause(_check(case.model, case.engine(lambda *_: True))))

  @_EACH_CASE
  def test_a_sound_backend_has_no_finding(self, case):
    result = _check(case.model, case.engine(lambda *_: False))
    self.assertEqual((result.verdict, result.findings), ('match', ()))

  @parameterized.parameters(
    ('cuda:0', 1, 'scatter'), ('cuda:0', 99, None), ('cpu', 1, None)
  )
  def test_scatter(self, device, times, cause):
    runs = iter(range(times, -99, -1))
    case = _Case('', _scene(), _wrong_bias, lambda *_: next(runs) > 0)
    engine = case._replace(device=device).engine(case.when)
    self.assertEqual(_cause(_check(case.model, engine)), cause)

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
          _wrong_depth(record)

    result = _check(_scene(floor=_TABLE, geom=_PUCK), Engine)
    self.assertEqual((result.verdict, _cause(result)), ('differs', cause))
    self.assertLen(colliders, 1)

  @parameterized.parameters(
    ('type="hfield" hfield="ground"', 4, 'contact_cap'),
    ('type="hfield" hfield="ground"', 0, None),
    (_TABLE, 4, None),
  )
  def test_contact_cap(self, floor, count, cause):
    text = _scene(floor=floor, geom=_BOX)
    self.assertEmpty(_check(text, cpu.Backend).findings)
    result = _check(text, cpu.faulty(record=_keeping(count)))
    self.assertEqual(result.findings[0].field, 'contact.count')
    self.assertEqual(_cause(result), cause)

  @parameterized.product(
    [
      {'text': _scene(body='gravcomp=".5"'), 'name': 'body_gravcomp'},
      {'text': _scene('viscosity="1" wind="1 0 0"'), 'name': 'opt.wind'},
    ],
    [{'scale': 0, 'cause': 'ignored_feature'}, {'scale': 2, 'cause': None}],
  )
  def test_ignored_feature(self, text, name, scale, cause):
    def change(mjm):
      owner, _, field = name.rpartition('.')
      getattr(mjm.opt if owner else mjm, field)[:] *= scale

    self.assertEqual(_check(text, cpu.Backend).verdict, 'match')
    self.assertEqual(_cause(_check(text, cpu.faulty(model=change))), cause)

  def test_inner_forward_pass(self):
    def stiffer(mjm):
      mjm.jnt_solref[:, 0] /= 2

    def faster(record):
      if 'step.qvel' in record.arrays:
        record.arrays['step.qvel'] += 1

    self.assertEqual(_check(_PENDULUM, cpu.Backend).verdict, 'match')
    result = _check(_PENDULUM, cpu.faulty(model=stiffer))
    self.assertEqual(_cause(result), 'inner_forward_pass')
    self.assertIn('constraints', result.findings[0].cause.remedy)
    self.assertIsNone(_cause(_check(_PENDULUM, cpu.faulty(record=faster))))

  @parameterized.parameters((False, 'rounding'), (True, 'algorithm'))
  def test_rounding_or_algorithm(self, in_float64_too, cause):
    case = _Case('', _scene(), _wrong_bias, None, Traits(in_float64='double'))
    result = _check(
      case.model,
      case.engine(lambda *_: True),
      double=case.engine(lambda *_: in_float64_too),
    )
    self.assertEqual(_cause(result), cause)

  def test_a_new_cause_needs_a_test_here(self):
    self.assertSameElements(
      [test.__name__.lstrip('_') for _, test in catalogue._CAUSES],
      'tf32 inner_pass warm_start iteration_limit noslip_limit '
      'tolerance_clamp small_friction box_box contact_cap feature '
      'convex_search contact_patch falling_impedance rounding_or_algorithm '
      'stale_constants other_worlds contact_order '
      'unbalanced_step '  # in judge/imbalance_test.py
      # these are in contacts_test.py
      'box_corners vertex_skin capsule_tangent parallel short_projection '
      'on_box margin prisms custom_limits'.split(),
    )


if __name__ == '__main__':
  absltest.main()
