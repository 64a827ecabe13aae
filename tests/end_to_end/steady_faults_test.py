"""What pushes the same way at every step never matches."""

from absl.testing import absltest
from absl.testing import parameterized
import hypothesis
from hypothesis import strategies as st
import mujoco
import numpy as np

from mujoco_parity.core.record import Overflow
from mujoco_parity.engines.backend import Traits
from tests import cpu
from tests import fixture
from tests import traces

_MODEL = """<mujoco><worldbody><geom type="plane" size="2 2 1" friction=".4"/>
  <body name="puck" pos="0 0 .049"><freejoint/><geom size=".05" friction=".6"/>
  </body>
  <body name="arm" pos="1 0 1"><joint name="hinge" axis="0 1 0" damping=".01"/>
    <geom size=".05" pos=".2 0 0"/></body></worldbody>
  <actuator><motor joint="hinge" gear=".1" ctrlrange="-1 1"/></actuator>
  <keyframe><key qvel="1 0 0 0 0 0 1"/></keyframe>
</mujoco>"""
_FAULTS = {
  'gravity': ('opt.gravity', 2),
  'mass': ('body_mass', 2),
  'damping': ('dof_damping', 6),
  'gain': ('actuator_gainprm', (0, 0)),
  'friction': ('geom_friction', (1, 0)),
}


def _model(timestep=0.002):
  mjm = mujoco.MjModel.from_xml_string(_MODEL)
  mjm.opt.timestep = timestep
  return mjm


class _Sloppy(cpu.Backend):
  """Has a real difference, with a known cause, for a draft to accept."""

  TRAITS = Traits(always_warm_starts=True)

  def change_model(self, mjm):
    if not mjm.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_WARMSTART:
      mjm.opt.iterations = mjm.opt.ls_iterations = 1


class ParameterTest(fixture.TestCase):
  @hypothesis.settings(max_examples=20, deadline=None, derandomize=True)
  @hypothesis.given(
    fault=st.sampled_from(sorted(_FAULTS)),
    size=st.sampled_from([-0.01, 0.01]) | st.floats(0.01, 0.5),
    timestep=st.sampled_from([0.0002, 0.0005, 0.002, 0.01]),
    seed=st.integers(0, 100),
  )
  def test_no_steady_fault_is_accepted(self, fault, size, timestep, seed):
    mjm = _model(timestep)
    wrong = fixture.variant(mjm, *_FAULTS[fault], scale=1 + size)
    options = {'backend_model': wrong, 'seed': seed, 'steps': 24}
    with fixture.without_causes():
      self.assert_verdict(cpu.check(mjm, max_effect=0.01, **options), 'differs')
      result = cpu.check(mjm, _Sloppy, accept=self._draft(timestep), **options)
    self.assert_verdict(result, 'differs')

  def _draft(self, timestep):
    model, path = (self.folder / f'{timestep}.{end}' for end in ('xml', 'toml'))
    if not path.exists():
      option = f'<mujoco><option timestep="{timestep}"/>'
      model.write_text(_MODEL.replace('<mujoco>', option))
      flags = (
        'check',
        model,
        f'--backend={cpu.NAME}',
        '--keyframe=0',
        '--steps=24',
      )
      with cpu.registered(_Sloppy):
        self.assertEqual(fixture.cli(*flags, f'--write_accept={path}').code, 1)
        self.assertEqual(fixture.cli(*flags, f'--accept={path}').code, 0)
      path.write_text(path.read_text().replace(model.name, '*'))
    return path

  def test_nor_one_that_shows_only_in_the_step(self):
    def keep_the_step(record):
      kept = {k: v for k, v in record.arrays.items() if k.startswith('step.')}
      return record.replace(arrays=kept, contacts=None, rows=None)

    mjm = _model(0.01)
    wrong = fixture.variant(mjm, 'geom_friction', (1, 0), scale=1.05)
    self._assert_adds_up(mjm, cpu.faulty(record=keep_the_step), wrong, most=1)

  def test_nor_a_contact_that_stays_too_deep(self):
    mjm = _model(0.0002)
    mjm.key_qvel[:] = 0
    wrong = fixture.variant(mjm, 'geom_size', (1, 0), shift=0.003)
    self._assert_adds_up(mjm, cpu.Backend, wrong, most=0.01)

  def _assert_adds_up(self, mjm, engine, wrong, most):
    with fixture.without_causes():
      result = cpu.check(
        mjm, engine, backend_model=wrong, max_effect=most, keyframe=0, steps=20
      )
    self.assert_verdict(result, 'differs')
    self.assertIn('adds up', ' '.join(result.notes))

  def test_a_difference_that_dies_out_is_accepted(self):
    def stop_early(mjm):
      mjm.opt.tolerance = 1e-2

    engine, mjm = cpu.faulty(model=stop_early), fixture.example('stack')
    options = {'keyframe': 0 if mjm.nkey else None, 'steps': 40}
    with fixture.without_causes():
      strict = cpu.check(mjm, engine, **options)
      self.assert_verdict(strict, 'differs')
      most = 4 * max(finding.largest_effect for finding in strict.findings)
      result = cpu.check(mjm, engine, max_effect=most, **options)
    self.assert_verdict(result, 'match')
    self.assertNotEqual(result.rollout.outcome, 'fault')


class BiasTest(traces.TestCase):
  """Only the rollout has these faults, and each step is within the table."""

  _CHAOTIC = fixture.case('warp_chaotic_pendulum')

  @parameterized.parameters(('qvel', 5e-4), ('qvel', -3e-5), ('qpos', 4e-6))
  def test_in_a_chaotic_trace(self, name, bias):
    def push(_, mjd):
      getattr(mjd, name)[:] *= 1 + bias

    mjm = mujoco.MjModel.from_xml_path(self._CHAOTIC)
    result = self.check(mjm, traces.record(mjm, 1200, push))
    self.assert_fails(result, f'rollout.{name}')

  @parameterized.parameters(False, True)
  def test_in_contact_and_under_an_accepted_difference(self, biased):
    class Engine(cpu.Backend):
      def change_model(self, mjm):
        mjm.dof_damping *= 2

      def rollouts(self, plan):
        run = self.start(plan.starts)
        step = run.step

        def drag():
          step()
          run.write({'qvel': run.field('qvel') * (1 - 1e-4 * biased)})

        run.step = drag
        return run.follow(plan)

    accept = self.accept({'qfrc_passive': 1, 'step.*': 1})
    result = cpu.check(_model(), Engine, accept=accept, keyframe=0)
    self.assertEqual(fixture.failed(result), ['rollout.qvel'] if biased else [])
    self.assertEqual(result.rollout.outcome, 'fault' if biased else 'accepted')

  def test_a_difference_that_the_rollout_never_meets_excuses_no_drift(self):
    def in_one_pose(record):
      record.arrays['qfrc_passive'][record.states['qpos'][:, 2] > 0.06] += 0.1

    def creep(after):
      after['qpos'][:, 0] += 9e-6 * np.arange(len(after['qpos']))

    engine = cpu.faulty(record=in_one_pose, rollout=creep)
    accept = self.accept({'qfrc_*': 1, 'qacc*': 1e3, 'step.*': 1})
    result = cpu.check(
      _model(), engine, accept=accept, steps=400, tolerance='table'
    )
    self.assertIn(
      'qfrc_passive', [finding.field for finding in result.findings]
    )
    self.assertEqual(fixture.failed(result), ['rollout.distance'])


class BatchTest(fixture.TestCase):
  def _check(self, jumps):
    class Engine(cpu.Backend):
      def rollouts(self, plan):
        found = super().rollouts(plan)
        found.overflow[5:, 0] = Overflow.ROWS
        found.after['qpos'][50:, 1, 0] += 0.1 * jumps
        return found

    mjm, path = _model(), self.folder / 'worlds.npz'
    np.savez(path, qpos=np.tile(mjm.qpos0, (1, 3, 1)), qvel=np.ones((1, 3, 7)))
    return cpu.check(mjm, Engine, states=path)

  def test_an_overflow_in_one_world_is_no_match(self):
    result = self._check(jumps=False)
    self.assertEqual(
      (result.verdict, result.cause.id), ('inconclusive', 'overflow')
    )

  def test_and_the_other_worlds_are_judged_to_the_end(self):
    self.assert_fails(self._check(jumps=True), 'rollout.qpos')


if __name__ == '__main__':
  absltest.main()
