"""A Playground task in place of a model, and its simulation as it runs."""

import functools
import json

from absl.testing import absltest
from absl.testing import parameterized
import jax
import mujoco
from mujoco import mjx
import numpy as np

import mujoco_parity
from mujoco_parity.commands.bisect import frozen
from mujoco_parity.commands.check import checking
from mujoco_parity.core import change
from mujoco_parity.tasks import loading
from tests import fixture
from tests import playground_tasks as tasks
from tests import tiers

_WORLDS = 4
_TASK = f'{tasks.__file__}:for_training'


@functools.cache
def _stepped():
  env = tasks.for_training()
  state = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), _WORLDS))
  step = jax.jit(env.step)
  for _ in range(3):
    state = step(state, np.full((_WORLDS, 1), 0.3, np.float32))
  return env, state


class SimulationTest(absltest.TestCase):
  def test_the_randomized_worlds_are_found_through_the_wrappers(self):
    env, state = _stepped()
    (result,) = mujoco_parity.check_simulation(
      env, state, levels=(1, 2)
    ).results
    self.assertEqual((result.verdict, result.backend), ('match', 'mjx_warp'))
    np.testing.assert_array_equal(
      result.detail.states.parameter(env.mj_model, 'body_mass'),
      tasks.randomize(env.mjx_model, _WORLDS)[0].body_mass,
    )
    self.assertRegex(result.notes[0], '^warning: .*stale .*body_invweight0')

  def test_the_nominal_model_is_refused(self):
    env, state = _stepped()
    with self.assertRaisesRegex(mujoco_parity.InputError, 'cannot have made'):
      mujoco_parity.check_simulation(env.mj_model, env.mjx_model, state.data)

  @tiers.scheduled
  def test_on_mjx_a_friction_alone_gives_the_nominal_model_away(self):
    env = tasks.for_training(tasks.Hopper('jax'), names=('geom_friction',))
    keys = jax.random.split(jax.random.PRNGKey(0), _WORLDS)
    state = jax.jit(env.reset)(keys)
    state = jax.jit(env.step)(state, np.zeros((_WORLDS, 1), np.float32))
    with self.assertRaisesRegex(mujoco_parity.InputError, r'contact\.friction'):
      mujoco_parity.check_simulation(env.mj_model, env.mjx_model, state.data)
    report = mujoco_parity.check_simulation(env, state, levels=(1,))
    self.assertEqual(report.verdict, 'match')

  def test_an_environment_needs_its_state(self):
    with self.assertRaisesRegex(mujoco_parity.InputError, r'\(env, state\)'):
      mujoco_parity.check_simulation(tasks.Hopper())


class TaskTest(parameterized.TestCase):
  def test_a_planted_fault_is_found_in_the_tasks_own_worlds(self):
    folder = self.create_tempdir().full_path
    variant = tasks.XML.replace('damping="0.2"', 'damping="0.21"')
    path = self.create_tempfile('variant.xml', variant).full_path
    ran = fixture.cli(
      'check',
      _TASK,
      '--steps=8',
      '--levels=1',
      f'--backend_model={path}',
      f'--json={folder}/out.json',
    )
    self.assertEqual(ran.code, 1, ran.err)
    with open(f'{folder}/out.json') as file:
      (result,) = json.load(file)['results']
    self.assertEqual((result['model'], result['backend']), (_TASK, 'mjx_warp'))
    self.assertEqual(result['findings'][0]['failing_worlds'], _WORLDS)

  def test_a_model_that_the_step_changes_is_no_match(self):
    class Damped(tasks.Hopper):
      def simulate(self, data, action):
        model = self.mjx_model.replace(
          dof_damping=self.mjx_model.dof_damping + 1
        )
        return tasks.mjx_env.step(model, data, action, self.n_substeps)

    result = fixture.check(tasks.for_training(Damped()), steps=8, levels=(1,))
    self.assertEqual(result.verdict, 'inconclusive')
    self.assertIn('changes dof_damping within its step', result.reason)

  @tiers.scheduled
  def test_the_backend_picks_the_impl(self):
    result = fixture.check(
      tasks.for_training(), backend='mjx', steps=8, levels=(1,)
    )
    self.assertEqual((result.verdict, result.backend), ('match', 'mjx'))
    self.assertIn('body_mass', result.detail.states.worlds.edits)
    own = fixture.check(
      tasks.for_training(tasks.Hopper('jax')), steps=8, levels=(1,)
    )
    self.assertEqual(own.backend, 'mjx')

  @tiers.scheduled
  def test_reduce_shrinks_one_of_the_tasks_worlds(self):
    variant = tasks.XML.replace('damping="0.2"', 'damping="0.21"')
    report = mujoco_parity.reduce(
      tasks.for_training(),
      f'{self.create_tempdir().full_path}/small.xml',
      backend='native32',
      backend_model=mujoco.MjSpec.from_string(variant),
      steps=8,
    )
    sizes = report.results[0].extra['reduction']
    self.assertLess(sum(sizes['after'].values()), sum(sizes['before'].values()))

  def test_bisect_gets_files_that_hold_the_same_worlds(self):
    request = checking.Request(steps=8)
    with frozen.as_files(_TASK, 'warp', request) as (path, backend, given):
      frozen_job = checking.Job(path, given)
    self.assertEqual(backend, 'mjx_warp')
    job = checking.Job(loading.load(_TASK), request)
    one, other = (each.sample().states for each in (frozen_job, job))
    np.testing.assert_array_equal(one['qvel'], other['qvel'])
    np.testing.assert_array_equal(
      one.parameter(frozen_job.mjm, 'body_mass'),
      other.parameter(job.mjm, 'body_mass'),
    )

  def test_pasted_lines_change_the_model_that_runs(self):
    env = tasks.Hopper('jax')
    task = loading.load(env)
    lines = change.Change.of('opt.iterations=7').paste(task.mjm, task.style)
    exec('\n'.join(lines), {'env': env, 'mjx': mjx, 'mujoco': mujoco})
    self.assertEqual(env.mjx_model.opt.iterations, 7)

  @parameterized.parameters(
    ('playground:Go1Joystick', 'nearest: .*Go1JoystickFlatTerrain'),
    ('missing.py:make', 'cannot read missing.py'),
    (f'{tasks.__file__}:Hoper', 'unknown name .* Hopper'),
    (f'{tasks.__file__}:XML', 'must be an environment .* not str'),
    (f'{tasks.__file__}:randomize', 'raised TypeError when it was called'),
  )
  def test_a_bad_task_is_named(self, text, message):
    with self.assertRaisesRegex(mujoco_parity.InputError, message):
      mujoco_parity.check(text)

  def test_no_report_replaces_the_tasks_file(self):
    path = self.create_tempfile('own.py', 'make = 1').full_path
    ran = fixture.cli('check', f'{path}:make', f'--json={path}')
    self.assertEqual(ran.code, 2)
    self.assertIn('will not write', ran.err)


if __name__ == '__main__':
  absltest.main()
