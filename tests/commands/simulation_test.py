"""check_simulation and the Recorder, on MJWarp's own batches."""

import copy
import functools
import os
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

import mujoco_parity
from mujoco_parity.arbiter import ruling
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.warp import engine as warp
from mujoco_parity.engines.warp import runtime
from mujoco_parity.engines.warp import worlds as warp_worlds
from mujoco_parity.levels import comparison
from tests import fixture
from tests import robots
from tests import simulations

_WORLDS = 8
_SHAPES = """<mujoco><asset>
<mesh name="small" vertex="0 0 0 .1 0 0 0 .1 0 0 0 .1"/>
<mesh name="large" vertex="0 0 0 .2 0 0 0 .2 0 0 0 .3"/></asset><worldbody>
<geom type="plane" size="1 1 1"/><body pos="0 0 -0.001"><freejoint/>
<inertial pos="0.01 0.02 0.03" mass="1" diaginertia=".01 .01 .01"/>
<geom name="shape" type="mesh" mesh="small"/></body></worldbody></mujoco>"""
_BALL = """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
<geom name="post" size="0.1" pos="1 0 0"/>
<body name="ball" pos="0 0 0.099"><freejoint/><geom size="0.1"/></body>
</worldbody></mujoco>"""


def setUpModule():
  runtime.initialize()


@functools.cache
def _humanoid():
  mjm = fixture.example('humanoid')
  return mjm, *simulations.on_warp(mjm, _WORLDS, steps=40)


def _check(*simulation, **options):
  (result,) = mujoco_parity.check_simulation(*simulation, **options).results
  return result


def _engine_with(change):
  """Patches MJWarp so that it runs on a changed copy of the model."""

  def patched(call, m, d):
    m = warp_worlds.shallow_copy(m)
    change(m, d)
    call(m, d)

  calls = {'step': mjw.step, 'forward': mjw.forward}
  return mock.patch.multiple(
    mjw, **{name: functools.partial(patched, f) for name, f in calls.items()}
  )


def _reads_neighbour(name, world):
  def change(m, _):
    values = getattr(m, name).numpy().copy()
    if len(values) > world + 1:
      values[world] = values[world + 1]
    setattr(m, name, wp.array(values, dtype=getattr(m, name).dtype))

  return _engine_with(change)


def _contents(*owners):
  return [
    value.numpy().tobytes() if isinstance(value, wp.array) else repr(value)
    for owner in owners
    for value in vars(owner).values()
  ]


class SimulationTest(fixture.TestCase):
  def known(self, field):
    """Accepts a field of contacts with a plane, in which 3.11.0 differs."""
    old = mujoco.__version__ == '3.11.0'
    return self.accept({field: 2}, ['*floor*', '*world*']) if old else None

  def assertMatches(self, result):
    self.assertEqual(result.verdict, 'match', '\n'.join(fixture.lines(result)))

  def test_randomized_worlds_match_and_are_left_unchanged(self):
    mjm, m, d = _humanoid()
    before, masses = _contents(m, m.opt, d, d.efc), mjm.body_mass.copy()
    result = _check(mjm, m, d)
    self.assertMatches(result)
    self.assertEqual((result.states, result.worlds), (_WORLDS, _WORLDS))
    self.assertEqual(result.native_share, 1)
    self.assertEqual(result.rollout.spread.worlds, _WORLDS)
    self.assertEqual(result.notes, (mock.ANY,))
    self.assertIn('CUDA', result.notes[0])
    self.assertEqual(_contents(m, m.opt, d, d.efc), before)
    np.testing.assert_array_equal(mjm.body_mass, masses)

  def test_the_python_reference_follows_the_worlds_too(self):
    with mock.patch.object(evaluator, 'host', return_value=None):
      known = self.known('contact.frame')
      self.assertMatches(_check(*_humanoid(), shadow='emulated', accept=known))

  @parameterized.parameters(
    ('body_mass', 'mass'),
    ('body_ipos', 'mass'),
    ('geom_friction', 'collision'),
    ('actuator_gainprm', 'actuation'),
  )
  def test_a_world_that_reads_its_neighbour_is_named(self, name, stage):
    with _reads_neighbour(name, 5):
      result = _check(*_humanoid(), levels=(1, 2))
    self.assertEqual(fixture.stages(result), [stage])
    for finding in result.findings:
      self.assertEqual((finding.world, finding.failing_worlds), (5, 1))
    self.assertIn('(world 5)', '\n'.join(fixture.lines(result)))

  def test_a_simulation_may_have_no_room_for_contacts(self):
    mjm = mujoco.MjModel.from_xml_string(_BALL.replace('0.099', '1'))
    mjm.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    m, d = simulations.on_warp(mjm, 2, steps=1, nconmax=0)
    self.assertEqual(d.naconmax, 0)
    self.assertMatches(_check(mjm, m, d, levels=(1, 2)))

  def test_on_a_gpu_a_finding_is_tried_again_in_its_own_place(self):
    filling = mock.patch.object(comparison.Comparison, 'fills_batches', True)
    with filling, _reads_neighbour('actuator_gainprm', 5):
      (finding,) = _check(*_humanoid(), levels=(1, 2)).findings
    self.assertGreater(finding.effect, 1e-3)

  @parameterized.parameters((0, 3), (5, _WORLDS))
  def test_on_a_gpu_experiments_take_few_worlds_if_those_show_the_finding(
    self, least, expected
  ):
    sizes, evaluate = [], warp.Backend.evaluate_some

    def counted(engine, states, *arguments):
      sizes.append(len(states))
      return evaluate(engine, states, *arguments)

    def in_large_batches(m, d):
      if d.nworld > least:
        gains = 1.1 * m.actuator_gainprm.numpy()
        m.actuator_gainprm = wp.array(gains, dtype=m.actuator_gainprm.dtype)

    with (
      mock.patch.object(comparison.Comparison, 'fills_batches', True),
      mock.patch.object(warp.room, 'large_batch', lambda _: 3),
      mock.patch.object(warp.Backend, 'evaluate_some', counted),
      mock.patch.object(ruling, 'add', lambda _, finding: finding),
      _engine_with(in_large_batches),
    ):
      (finding,) = _check(*_humanoid(), levels=(1, 2), steps=2).findings
    self.assertGreater(finding.effect, 1e-3)
    self.assertIsNone(finding.cause)  # as it would be `scatter`, if lost
    self.assertIn(3, sizes)
    self.assertEqual(sizes[-1], expected)

  def test_on_a_gpu_a_model_runs_only_in_batches_as_large_as_trainings(self):
    sizes = set()
    with (
      mock.patch.object(warp.room, 'large_batch', lambda _: 5),
      _engine_with(lambda _, d: sizes.add(min(d.nworld, 5))),
    ):
      self.assertMatches(fixture.check(_humanoid()[0], steps=4))
    self.assertEqual(sizes, {5})

  def test_what_sets_the_failing_worlds_apart_is_named(self):
    mjm = fixture.example('humanoid')
    fields = simulations.randomized(mjm, 32, ('body_mass', 'dof_damping'))
    m, d = simulations.on_warp(mjm, 32, fields, steps=1)
    dof = mjm.jnt_dofadr[3]

    def clamp(m, _):
      damping = m.dof_damping.numpy().copy()
      damping[:, dof] = damping[:, dof].clip(max=1.15 * mjm.dof_damping[dof])
      m.dof_damping = wp.array(damping)

    with _engine_with(clamp):
      finding = _check(mjm, m, d, levels=(1,)).findings[0]
    self.assertStartsWith(
      finding.world_values[0], f'dof_damping of {mjm.joint(3).name} is'
    )

  def test_every_field_that_moves_a_humanoid_may_vary(self):
    mjm = fixture.example('humanoid')
    names = (
      'body_pos body_inertia jnt_range jnt_stiffness jnt_solref dof_armature '
      'dof_damping geom_pos geom_size geom_solref actuator_gear qpos_spring '
      'actuator_ctrlrange site_pos'
    ).split()
    fields = simulations.randomized(mjm, _WORLDS, names, spread=0.05)
    # a geom that outgrew its bounds would lose contacts
    fields['geom_size'] = np.minimum(
      fields['geom_size'], np.float32(mjm.geom_size)
    )
    m, d = simulations.on_warp(mjm, _WORLDS, fields, steps=40)
    share = np.linspace(0.8, 1.2, _WORLDS, dtype=np.float32)
    m.opt.gravity = wp.array(np.outer(share, [1, 0, -9]), dtype=wp.vec3)
    m.opt.timestep = wp.array(share * mjm.opt.timestep, dtype=float)
    m.opt.impratio_invsqrt = wp.array(share)
    self.assertMatches(_check(mjm, m, d, accept=self.known('contact.frame')))

  def test_a_simple_body_has_its_own_mass_in_each_world(self):
    mjm = mujoco.MjModel.from_xml_string(_BALL)
    fields = simulations.randomized(mjm, 4, ('body_mass',))
    self.assertMatches(_check(mjm, *simulations.on_warp(mjm, 4, fields)))

  def test_a_moved_center_of_mass_loses_no_contact(self):
    mjm = simulations.standing(robots.spec('g1'), False).compile()
    m, d = simulations.on_warp(mjm, 300, steps=30, nconmax=64, njmax=256)
    self.assertMatches(_check(mjm, m, d, levels=(1,)))

  def test_a_static_geom_that_the_backend_never_moves_differs(self):
    mjm = mujoco.MjModel.from_xml_string(_BALL)
    fields = simulations.randomized(mjm, 4, ('geom_pos',))
    m, d = simulations.on_warp(mjm, 4, fields, set_const=False)
    finding = _check(mjm, m, d, levels=(1,)).findings[0]
    self.assertEqual(
      (finding.field, finding.element), ('geom_xpos', 'geom post')
    )
    # until the user moves it in their data too
    moved = d.geom_xpos.numpy()
    moved[:, 1] = fields['geom_pos'][:, 1]
    self.assertMatches(_check(mjm, m, d, levels=(1,)))

  def test_meshes_by_world(self):
    mjm = mujoco.MjModel.from_xml_string(_SHAPES)
    fields = {'geom_dataid': np.int32([[-1, 0], [-1, 1], [-1, 1], [-1, 0]])}
    fields['geom_rbound'] = np.float32([[0, 0.5]] * 4)
    m, d = simulations.on_warp(mjm, 4, fields, steps=0, set_const=False)
    options = {'levels': (1, 2), 'accept': self.known('contact.count')}
    self.assertMatches(_check(mjm, m, d, **options))
    with _reads_neighbour('geom_dataid', 2):
      found = _check(mjm, m, d, **options).findings
    finding = next(each for each in found if each.accepted is None)
    self.assertEqual((finding.stage, finding.world), ('collision', 2))

  def test_stale_constants_get_a_note_with_their_effect(self):
    mjm = fixture.example('humanoid')
    m, d = simulations.on_warp(mjm, _WORLDS, steps=40, set_const=False)
    result = _check(mjm, m, d, levels=(1, 2))
    self.assertMatches(result)
    self.assertRegex(
      result.notes[0], r'stale .*body_invweight0.*set_const.* up to 0\.0\d'
    )

  def test_the_users_options_run_on_both_sides(self):
    mjm, m, d = _humanoid()
    m = warp_worlds.shallow_copy(m)
    m.opt.iterations = 1
    d = copy.copy(d)
    d.qacc_warmstart = wp.full_like(d.qacc_warmstart, 100.0)
    finding = _check(mjm, m, d, levels=(1, 2)).findings[0]
    self.assertEqual(finding.stage, 'solver')
    self.assertEqual(finding.measures['reference_iterations'], 1)
    self.assertIn(finding.cause.id, ('warm_start', 'iteration_limit'))

  def test_the_users_capacities_never_grow(self):
    mjm, m, d = _humanoid()
    small = mjw.make_data(mjm, nworld=_WORLDS, njmax=128, naconmax=4)
    wp.copy(small.qpos, d.qpos)
    result = _check(mjm, m, small)
    self.assertEqual(
      (result.verdict, result.cause.id), ('inconclusive', 'overflow')
    )

  def test_a_world_whose_rollout_jumps_is_found(self):
    def kick(_, d):
      if d.time.numpy()[0] > 0.3 and d.nefc.numpy().any():
        d.qvel.numpy()[6, 7] += 0.5  # only in data that has been stepped before

    with _engine_with(kick):
      finding = _check(*_humanoid()).findings[0]
    self.assertEqual((finding.stage, finding.world), ('rollout', 6))

  def test_a_world_that_is_nan_is_never_a_match(self):
    mjm, m, d = _humanoid()
    d = copy.copy(d)
    d.qvel = wp.clone(d.qvel)
    d.qvel.numpy()[2, 8] = np.nan
    result = _check(mjm, m, d, levels=(1, 2))
    self.assertEqual((result.verdict, result.states), ('inconclusive', 7))
    self.assertRegex(result.notes[0], 'world 2: the NaN .* in qvel')

  def test_further_stages_make_their_own_batches(self):
    result = _check(*_humanoid(), levels=(1, 2), also='batch')
    self.assertMatches(result)
    self.assertEqual(result.stages[-1].name, 'batch')

  def test_bad_arguments_are_named(self):
    mjm, m, d = _humanoid()
    other = fixture.example('arm')
    heavier = fixture.variant(mjm, 'body_mass', 1, scale=2)
    for arguments, options, text in (
      ((other, m, d), {}, 'another model'),
      ((mjm, mjm, d), {}, 'm must be a Model'),
      ((mjm, m, mujoco.MjData(mjm)), {}, 'not MjData'),
      ((mjm, m, mjw.make_data(mjm, nworld=2)), {}, 'values for 8 worlds'),
      ((mjm, m, d), {'keyframe': 0}, 'keyframe'),
      ((mjm, m, d), {'backend_model': heavier}, 'its own value'),
    ):
      with self.assertRaisesRegex(mujoco_parity.InputError, text):
        _check(*arguments, **options)

  @parameterized.parameters(False, True)
  def test_mjlabs_g1(self, rough):
    mjm = simulations.standing(robots.spec('g1'), rough).compile()
    m, d = simulations.on_warp(mjm, _WORLDS, steps=30, nconmax=64, njmax=256)
    self.assertGreater(d.nacon.numpy()[0], _WORLDS)
    result = _check(mjm, m, d, levels=(1, 2))
    self.assertContainsSubset(fixture.stages(result), ['collision'] * rough)
    with _reads_neighbour('body_ipos', 3):
      finding = _check(mjm, m, d, levels=(1,)).findings[0]
    self.assertEqual((finding.stage, finding.world), ('mass', 3))


class RecorderTest(absltest.TestCase):
  def _recorded(self, **options):
    """Records 12 steps; at the sixth, world 1 is reset and randomized again."""
    mjm = fixture.example('humanoid')
    m, d = simulations.on_warp(mjm, 4, steps=30)
    recorder = mujoco_parity.Recorder(mjm, m, **options)
    for step in range(12):
      if step == 6:
        mjw.reset_data(m, d, wp.array([False, True, False, False], dtype=bool))
        m.body_mass.numpy()[1] *= 1.5
        mjw.set_const(m, d)
      recorder.record(d)
      mjw.step(m, d)
    return mjm, m, recorder

  def test_each_state_keeps_the_values_that_its_world_had_then(self):
    mjm, m, recorder = self._recorded()
    result = _check(mjm, m, recorder, levels=(1, 2))
    self.assertEqual((result.verdict, result.states), ('match', 48))
    masses = result.detail.states.parameter(mjm, 'body_mass').reshape(12, 4, -1)
    np.testing.assert_array_equal(masses[6:], [m.body_mass.numpy()] * 6)
    np.testing.assert_allclose(masses[5, 1] * 1.5, masses[6, 1], 1e-6)

  def test_its_file_is_enough_for_another_machine(self):
    mjm, m, recorder = self._recorded()
    m.opt.iterations = 77
    recorder.save(path := os.path.join(self.create_tempdir(), 'run.npz'))
    model = fixture.EXAMPLES / 'humanoid.xml'
    result = fixture.check(model, states=path)
    self.assertEqual((result.verdict, result.worlds), ('match', 4))
    self.assertEqual(result.detail.mjm.opt.iterations, 77)
    masses = result.detail.states.parameter(mjm, 'body_mass')
    np.testing.assert_array_equal(masses[-4:], m.body_mass.numpy())
    with _reads_neighbour('geom_friction', 2):
      ran = fixture.cli('check', model, f'--states={path}', '--levels=1')
    self.assertEqual(ran.code, 1)
    self.assertIn('(world 2)', ran.out)
    ran = fixture.cli('check', fixture.EXAMPLES / 'arm.xml', f'--states={path}')
    self.assertEqual(ran.code, 2)

  def test_it_thins_what_it_keeps_to_stay_within_its_bound(self):
    _, _, recorder = self._recorded(most_states=16)
    recorder.save(path := os.path.join(self.create_tempdir(), 'run.npz'))
    self.assertLen(recorder, 12)
    self.assertEqual(np.load(path)['step'].tolist(), [0, 4, 8])

  def test_warp_arrays_are_states(self):
    mjm, _, d = _humanoid()
    states = {'qpos': d.qpos, 'qvel': d.qvel}
    result = fixture.check(mjm, states=states, backend='native32', levels=(1,))
    np.testing.assert_array_equal(result.detail.states['qpos'], d.qpos.numpy())


if __name__ == '__main__':
  absltest.main()
