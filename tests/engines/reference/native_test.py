"""The native builds, the evaluators, and the staged pipeline."""

from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.commands.check import checking
from mujoco_parity.core import batch
from mujoco_parity.core import layouts
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import native
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.reference import python_evaluator
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge import alignment
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.levels import comparison
from mujoco_parity.tasks import choosing
from tests import fixture
from tests import robots


def _job(model, steps=40):
  job = checking.Job(model, checking.Request(steps=steps))
  return job, job.sample().states


def _staged(engine, mjm, parts, given):
  """Returns every array and table of a staged step."""
  found = staged.run(engine, mjm, staged.Depth.FULL, parts, given, True)
  record = found.record
  return {
    **record.arrays,
    'contacts': record.contacts,
    'rows': record.rows,
    'kbip': found.kbip,
    'slope': found.given.slope,
    'cost': found.given.cost,
  }


class BuildTest(absltest.TestCase):
  def test_an_input_that_memory_cannot_hold_says_so(self):
    mjm, states = fixture.example('arm'), 2**50
    qpos = np.broadcast_to(np.float32(0), (states, mjm.nq))
    with self.assertRaises(MemoryError):
      evaluator.installed(mjm).run(evaluator.sets({'qpos': qpos}), states)

  def test_float32_is_four_bytes_and_rounds_like_it(self):
    self.assertEqual(evaluator.extension('f32').itemsize, 4)
    self.assertEqual(evaluator.extension('f64').itemsize, 8)
    job, states = _job(fixture.example('humanoid'))
    peak = choosing.peak(job.reference, states)
    single, double = (
      pipeline.whole(
        native.engine(build, job.mjm, peak), job.mjm, states, False
      ).arrays['xpos']
      for build in ('f32', 'f64')
    )
    np.testing.assert_array_equal(single, single.astype(np.float32))
    self.assertBetween(
      np.abs(single - double).max(),
      allowances.EPSILON / 8,
      16 * allowances.EPSILON,
    )
    reference = pipeline.whole(job.reference, job.mjm, states, False).arrays[
      'xpos'
    ]
    np.testing.assert_allclose(double, reference, rtol=0, atol=1e-12)

  def test_warps_humanoid_matches_with_a_native_shadow(self):
    result = fixture.check(robots.path('humanoid'))
    self.assertEqual(result.verdict, 'match')
    self.assertGreaterEqual(result.native_share, 0.95)

  def test_warps_humanoid_matches_by_the_table(self):
    result = fixture.check(robots.path('humanoid'), tolerance='table')
    self.assertEqual(result.verdict, 'match')

  def test_the_native_shadow_is_not_used_where_its_float64_build_differs(self):
    mjm = fixture.example('humanoid')
    other = fixture.variant(mjm, 'jnt_axis', (slice(None), 0), shift=0.1)
    other.opt.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    engine = native.engine
    with mock.patch.object(
      native, 'engine', lambda b, _, peak: engine(b, other, peak)
    ):
      result = fixture.check(mjm, steps=100)
    self.assertEqual(result.verdict, 'match')
    self.assertLess(result.native_share, 0.6)
    self.assertEqual(result.rollout.shadow, 'emulated')

  def test_without_the_builds_the_shadow_is_emulated_and_says_so(self):
    with mock.patch.object(evaluator, 'extension', lambda build: None):
      result = fixture.check(fixture.example('arm'), steps=20)
      refused = fixture.cli(
        'check', fixture.EXAMPLES / 'arm.xml', '--shadow=native'
      )
    self.assertEqual((result.verdict, result.native_share), ('match', 0))
    self.assertIn('emulated', result.notes[0])
    self.assertEqual(refused.code, 2)

  def test_native32_is_not_blamed_for_its_version_but_is_for_a_fault(self):
    # 2.2.2 has no implicitfast
    mjm = fixture.example('arm')
    self.assertEqual(fixture.check(mjm, backend='native32').verdict, 'match')
    variant = fixture.variant(mjm, 'body_mass', 2, 1.0001)
    result = fixture.check(mjm, backend='native32', backend_model=variant)
    self.assertEqual(fixture.stages(result), ['mass'])


class PipelineTest(parameterized.TestCase):
  @parameterized.parameters('humanoid', 'arm', 'contacts')
  def test_the_stages_add_up_to_a_step(self, name):
    job, states = _job(fixture.example(name))
    whole = pipeline.whole(job.reference, job.mjm, states, True)
    # its own results are given back to it, contacts and rows included
    given = whole.replace(rows=batch.sort_rows(whole.rows))
    ours = _staged(job.reference, job.mjm, states.parts, given)
    for field, values in {**whole.arrays, 'contacts': whole.contacts}.items():
      np.testing.assert_allclose(ours[field], values, 1e-8, 1e-8, err_msg=field)

  @parameterized.parameters('arm', 'contacts')
  def test_python_evaluates_like_cpp(self, name):
    if evaluator.host() is None:
      self.skipTest('the C++ is built for another version of MuJoCo')
    job, states = _job(fixture.example(name))
    backend = comparison.Comparison(job.setup('warp', states))
    given = alignment.complete(job.mjm, backend.evaluate(states, True))
    parts = {key: part.astype(float) for key, part in states.parts.items()}
    slow = evaluator.Engine(
      job.mjm, lambda: python_evaluator.Evaluator(job.mjm)
    )
    ours, theirs = (
      _staged(engine, job.mjm, parts, given) for engine in (slow, job.reference)
    )
    self.assertEqual(ours.keys(), theirs.keys())
    for field in ours:
      np.testing.assert_allclose(
        ours[field], theirs[field], 1e-9, 1e-9, err_msg=field
      )

  def test_rotations_convert_both_ways(self):
    quats = np.random.default_rng(0).normal(size=(200, 4))
    quats = np.vstack([quats, np.eye(4)])
    quats /= np.linalg.norm(quats, axis=1, keepdims=True)
    expected = np.zeros((len(quats), 9))
    for quat, matrix in zip(quats, expected, strict=True):
      mujoco.mju_quat2Mat(matrix, quat)
    np.testing.assert_allclose(layouts.matrices(quats), expected, atol=1e-14)
    back = layouts.quaternions(expected)
    np.testing.assert_allclose(
      np.abs((back * quats).sum(axis=1)), 1, atol=1e-14
    )


if __name__ == '__main__':
  absltest.main()
