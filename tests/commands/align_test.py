"""`align`: its search, its confirmation, and the lines that it prints."""

import dataclasses
import json
import pathlib
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity.commands.align import run
from mujoco_parity.commands.check import checking
from mujoco_parity.core import change as change_lib
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.engines import registry
from mujoco_parity.tasks import choosing
from tests import fixture

_ARM = fixture.case('warp_one_iteration_warmstart')
_BOXES = fixture.case('warp_box_box_twisted_stack')
_BALL = """<mujoco model="ball"><option iterations="20"/><worldbody>
<geom type="plane" size="1 1 1"/>
<body pos="0 0 0.049"><freejoint/><geom size="0.05"/></body>
</worldbody><keyframe><key qvel="1 0.4 0 0 0 0"/></keyframe></mujoco>"""
_DISABLE = mujoco.mjtDisableBit


def _planted(strikes):
  """Gives native32 faults; strikes(opt, states) has a size for some arrays."""
  engine = registry.find('native32')
  evaluate = engine.evaluate

  def patched(self, states, step):
    record = evaluate(self, states, step)
    wrong = {
      name: record.arrays[name] + np.float32(np.reshape(size, (-1, 1)))
      for name, size in strikes(self.mjm.opt, states).items()
      if name in record.arrays
    }
    return record.replace(arrays={**record.arrays, **wrong})

  # the float64 build would have the fault too, and excuse it
  return mock.patch.multiple(
    engine, evaluate=patched, same_source_in_float64=lambda *_: None
  )


def _warm(opt):
  return not opt.disableflags & _DISABLE.mjDSBL_WARMSTART


def _ball():
  return mujoco.MjModel.from_xml_string(_BALL)


def _among_the_first_states():
  """Returns what says of each state whether the user's own check has it."""
  job = checking.Job(_ball(), checking.Request(steps=20))
  known = {row.tobytes() for row in job.sample().states['qvel']}
  return lambda states: np.array([r.tobytes() in known for r in states['qvel']])


def _pasted(xml, mjcf, python):
  """Returns the model with the MJCF pasted, and with the Python run."""
  head, _, _ = xml.rpartition('</mujoco>')
  edited = '\n'.join([head, *mjcf, '</mujoco>'])
  model = mujoco.MjModel.from_xml_string(xml)
  exec('\n'.join(python), {'mujoco': mujoco, 'model': model})
  return mujoco.MjModel.from_xml_string(edited), model


class _Quick(fixture.TestCase):
  """Explores less, and confirms on fewer states, than a user's run does."""

  def setUp(self):
    super().setUp()
    self.enter_context(mock.patch.object(choosing, '_MOST_POOL', 200))
    self.enter_context(
      mock.patch.multiple(run, _FRESH_SEEDS=2, _FRESH_STATES=40)
    )


class ConfirmationTest(absltest.TestCase):
  def test_a_model_that_agrees_is_left_alone(self):
    (result,) = mujoco_parity.align(_ball(), backend='native32').results
    found = result.extra['alignment']
    self.assertEqual((result.verdict, found['overrides']), ('match', ()))
    self.assertGreater(found['states'], 10 * choosing.DEFAULT_STATES)
    self.assertNotIn(0, found['fresh_seeds'])


class SearchTest(_Quick):
  def align(self, strikes, verdict, **options):
    options = {'backend': 'native32', 'steps': 20, 'levels': (1, 2), **options}
    with _planted(strikes):
      (result,) = mujoco_parity.align(_ball(), **options).results
    self.assert_verdict(result, verdict)
    self.notes = '\n'.join(result.notes)
    return result.extra['alignment']

  def test_a_limit_that_only_the_first_failing_states_need_is_kept(self):
    first = _among_the_first_states()

    def strikes(opt, states):
      # a few states need the line search, and only a rerun of them shows it
      hard = first(states) & (np.arange(len(states)) == 0) & (len(states) < 20)
      few = (opt.iterations < 50) * (np.arange(len(states)) % 2)
      return {'qacc': few + hard * (opt.ls_iterations < 60)}

    self.assertEqual(
      self.align(strikes, 'match')['overrides'],
      ('opt.iterations=128', 'opt.ls_iterations=128'),
    )

  def test_two_unconverged_answers_are_not_made_equal(self):
    """Either remedy serves, and the cause's own is the quicker to run."""
    cold, check = 'flag.warmstart=disable', checking.Job.check

    def with_the_cause(job, name):
      result, cause = check(job, name), results.Cause('a', 'b', 'c', (cold,))
      caused = (dataclasses.replace(f, cause=cause) for f in result.findings)
      return result.with_findings(tuple(caused))

    def strikes(opt, _):
      return {'qacc': _warm(opt) and opt.iterations < 8}

    with mock.patch.object(checking.Job, 'check', with_the_cause):
      found = self.align(
        strikes, 'match', override='opt.iterations=1', keyframe=0
      )
    self.assertEqual(found['overrides'], ('opt.iterations=16',))
    self.assertEqual((found['rejected'], found['moves_away']), ((cold,), False))
    shift = found['shift']
    self.assertLess(
      shift['from_converged_after'], shift['from_converged_before'] / 100
    )

  def test_other_physics_is_taken_if_nothing_else_serves_and_is_flagged(self):
    found = self.align(lambda opt, _: {'qacc': not opt.cone}, 'match')
    self.assertEqual(found['overrides'], ('opt.cone=elliptic',))
    self.assertTrue(found['moves_away'])

  def test_a_limit_is_lowered_again_and_the_other_is_dropped(self):
    found = self.align(lambda opt, _: {'qacc': opt.iterations < 50}, 'match')
    self.assertEqual(found['overrides'], ('opt.iterations=128',))
    self.assertEqual(found['verdict_before'], 'differs')
    self.assertEqual(found['shift']['largest_qvel'], 0)

  def test_the_users_overrides_are_kept_unless_they_are_the_trouble(self):
    found = self.align(
      lambda opt, _: {'qacc': opt.iterations < 50},
      'match',
      override=['opt.iterations=30', 'opt.timestep=0.001'],
    )
    self.assertEqual(
      found['overrides'], ('opt.timestep=0.001', 'opt.iterations=128')
    )

  def test_what_fails_only_in_fresh_states_feeds_the_search(self):
    first = _among_the_first_states()
    found = self.align(
      lambda opt, states: {'qacc': _warm(opt) * ~first(states)}, 'match'
    )
    self.assertEqual(found['verdict_before'], 'match')
    self.assertEqual(found['overrides'], ('flag.warmstart=disable',))
    self.assertGreater(min(found['fresh_seeds']), 1001)

  def test_the_verdict_is_that_of_the_fresh_states(self):
    first = _among_the_first_states()
    found = self.align(lambda _, s: {'qfrc_passive': ~first(s)}, 'differs')
    self.assertEqual(found['verdict_before'], 'match')
    self.assertEqual(found['remaining'][0]['field'], 'qfrc_passive')
    self.assertIn('No setting removes these: passive', self.notes)

  def test_a_setting_that_only_misses_the_failing_states_is_no_remedy(self):
    # the other cone leads the ball through other states, where nothing fails
    first = _among_the_first_states()

    def strikes(_, states):
      return {'qacc': first(states) & np.isclose(states['time'][:, 0], 0.01)}

    with _planted(strikes):
      lucky = fixture.check(
        _ball(), backend='native32', steps=20, override='opt.cone=elliptic'
      )
    self.assert_verdict(lucky, 'match')
    found = self.align(strikes, 'differs')
    self.assertEqual(found['overrides'], ())
    self.assertIn('opt.cone', found['tried'])

  def test_a_remedy_that_does_more_harm_is_not_taken(self):
    found = self.align(
      lambda opt, _: {'qacc': 1} if _warm(opt) else {'qfrc_passive': np.nan},
      'differs',
    )
    self.assertEqual(found['overrides'], ())
    self.assertIn('flag.warmstart', found['tried'])

  def test_a_second_remedy_mends_what_the_first_has_brought(self):
    def strikes(opt, _):
      if _warm(opt):
        return {'qacc': 1}
      return {} if opt.cone else {'step.qvel': np.nan}

    self.assertEqual(
      self.align(strikes, 'match')['overrides'],
      ('flag.warmstart=disable', 'opt.cone=elliptic'),
    )

  @parameterized.parameters(
    ('opt.ls_tolerance=0.001', 'match'),
    ('flag.contact=disable', 'differs'),
    ('flag.limit=disable', 'differs'),
    ('opt.gravity=0 0 0', 'differs'),
  )
  def test_a_cause_is_followed_unless_it_switches_physics_off(self, text, ends):
    cure, check = Change.of(text).model(_ball()).opt, checking.Job.check

    def with_the_cause(job, name):
      result, cause = check(job, name), results.Cause('a', 'b', 'c', (text,))
      caused = (dataclasses.replace(f, cause=cause) for f in result.findings)
      return result.with_findings(tuple(caused))

    with mock.patch.object(checking.Job, 'check', with_the_cause):
      found = self.align(lambda opt, _: {'qfrc_passive': opt != cure}, ends)
    self.assertEqual(found['overrides'], (text,) * (ends == 'match'))

  def test_the_shift_is_that_of_plain_mujoco(self):
    state = {'qvel': [[1, 0.4, 0, 0, 0, 0]]}
    found = self.align(
      lambda opt, _: {'qacc': not opt.cone}, 'match', states=state
    )
    after = []
    for mjm in (_ball(), Change.of(*found['overrides']).model(_ball())):
      mjd = mujoco.MjData(mjm)
      mjd.qvel = state['qvel'][0]
      mujoco.mj_step(mjm, mjd)
      after.append(mjd)
    one, other = after
    moved = np.abs(one.qvel - other.qvel).max()
    self.assertGreater(moved, 0.01)
    self.assertAlmostEqual(found['shift']['largest_qvel'], moved, 5)
    apart = np.linalg.norm(one.qpos[:3] - other.qpos[:3])
    self.assertAlmostEqual(found['shift']['distance'], apart, 7)
    self.assertIn('no fresh ones were checked', self.notes)

  def test_a_harmless_difference_needs_no_setting_under_max_effect(self):
    def strikes(opt, _):
      return {'step.qvel': 1e-4 * _warm(opt)}

    self.assertLen(self.align(strikes, 'match')['overrides'], 1)
    found = self.align(strikes, 'match', max_effect=1e-3)
    self.assertEqual(found['overrides'], ())
    self.assertTrue(found['remaining'][0]['accepted'])

  def test_a_difference_that_is_accepted_needs_no_setting(self):
    found = self.align(
      lambda opt, _: {'step.qvel': 0.01 * _warm(opt)},
      'match',
      accept=self.accept({'step.*': 1}),
    )
    self.assertEqual(found['overrides'], ())


class CommandTest(_Quick):
  def test_the_printed_lines_make_the_engines_agree(self):
    files = {k: self.folder / f'report.{k}' for k in ('json', 'junit', 'html')}
    done = fixture.cli(
      *('align', _BOXES, '--levels=1,2', '--steps=20'),
      *(f'--{kind}={path}' for kind, path in files.items()),
    )
    self.assertEqual(done.code, 0, done.out + done.err)
    (result,) = json.loads(files['json'].read_text())['results']
    found = result['extra']['alignment']
    self.assertEqual(found['overrides'], ['flag.nativeccd=disable'])
    self.assertGreater(found['step_time']['before'], 0)
    for kind in ('junit', 'html'):
      self.assertIn('flag.nativeccd=disable', files[kind].read_text())

    mjcf, python = found['mjcf'], found['python']
    self.assertContainsSubset(
      map(str.strip, mjcf + python), map(str.strip, done.out.splitlines())
    )
    options = {'seed': 7, 'steps': 20}
    self.assert_verdict(fixture.check(_BOXES, **options), 'differs')
    for mjm in _pasted(pathlib.Path(_BOXES).read_text(), mjcf, python):
      self.assert_verdict(fixture.check(mjm, **options), 'match')

  def test_each_backend_gets_its_own_settings_even_one_that_refuses(self):
    given = ('opt.iterations=100', 'opt.solver=PGS')
    report = mujoco_parity.align(
      _ARM, backend='warp,native32', override=given, levels=(1,)
    )
    self.assertEqual(report.verdict, 'match', str(report))
    refusing, other = (each.extra['alignment'] for each in report.results)
    self.assertEqual(refusing['verdict_before'], 'inconclusive')
    self.assertEqual(refusing['overrides'], (given[0], 'opt.solver=Newton'))
    self.assertIsNone(refusing['step_time']['before'])
    self.assertEqual(other['overrides'], given)

  def test_what_remains_can_be_drafted_and_the_trace_saved(self):
    (model := self.folder / 'ball.xml').write_text(_BALL)
    draft, trace = self.folder / 'accepted.toml', self.folder / 'trace.npz'
    flags = (model, '--backend=native32', '--keyframe=0', '--steps=20')
    with _planted(lambda opt, _: {'step.qvel': 1 if _warm(opt) else 1e-3}):
      done = fixture.cli(
        'align', *flags, f'--write_accept={draft}', f'--save_trace={trace}'
      )
      self.assertEqual(done.code, 1, done.out + done.err)
      self.assertIn('closer, but they still differ', done.out)
      flags += (f'--accept={draft}',)
      cold = '--override=flag.warmstart=disable'
      self.assertEqual(fixture.cli('check', *flags, cold).code, 0)
      self.assertEqual(fixture.cli('check', *flags).code, 1)
    self.assertTrue(trace.exists())

  @parameterized.parameters(
    (_ARM, _ARM), (_ARM, '--backend=trace:x.npz'), (_ARM, f'--json={_ARM}')
  )
  def test_bad_input(self, *arguments):
    self.assertEqual(fixture.cli('align', *arguments).code, 2)

  def test_an_unknown_option(self):
    with self.assertRaisesRegex(mujoco_parity.InputError, 'max_effect'):
      mujoco_parity.align(_ARM, max_efect=1)


class PasteTest(absltest.TestCase):
  def test_the_options_of_a_backend(self):
    warp, mjx = registry.find('warp'), registry.find('mjx')
    import jax
    import mujoco_warp as mjw

    m = mjw.put_model(_ball())

    def run_pasted(engine, names, *overrides):
      style = change_lib.backend_style(engine.option_line)
      exec('\n'.join(Change.of(*overrides).paste(_ball(), style)), names)

    run_pasted(
      warp, {'m': m}, 'backend.tolerance=1e-08', 'backend.broadphase=1'
    )
    self.assertEqual(m.opt.tolerance.numpy(), np.float32(1e-8))
    self.assertEqual(m.opt.broadphase, 1)

    name = 'jax_default_matmul_precision'
    self.addCleanup(jax.config.update, name, getattr(jax.config, name))
    run_pasted(mjx, {'jax': jax}, 'backend.matmul_precision=highest')
    self.assertEqual(getattr(jax.config, name), 'highest')


if __name__ == '__main__':
  absltest.main()
