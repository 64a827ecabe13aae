"""What a report says by default, and what it does from Python."""

import contextlib
import dataclasses
import functools
import json
import pathlib
import pickle
import shlex
from unittest import mock
from xml.etree import ElementTree

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

import mujoco_parity
from mujoco_parity.commands.align import run as align
from mujoco_parity.commands.check import drafting
from mujoco_parity.commands.determinism import result as determinism
from mujoco_parity.core import results
from mujoco_parity.engines import registry
from mujoco_parity.report import checks
from mujoco_parity.report import terminal
from mujoco_parity.tasks import choosing
from tests import cpu
from tests import fixture

_ARM = fixture.EXAMPLES / 'arm.xml'
_QUICK = {'backend': cpu.NAME, 'steps': 8}


class _Warm(cpu.Backend):
  """Its qacc is wrong while the solver is warm started."""

  def change_record(self, record):
    if not self.mjm.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_WARMSTART:
      record.arrays['qacc'] += 1


@functools.cache
def _match():
  with cpu.registered():
    return mujoco_parity.check(_ARM, **_QUICK)


def _text(result, **options):
  return terminal.render(checks.of(result), **options)


class _Case(fixture.TestCase):
  def setUp(self):
    super().setUp()
    self.enter_context(contextlib.chdir(self.folder))
    self.enter_context(mock.patch.object(drafting, '_SEARCHED_STATES', 8))
    self.enter_context(mock.patch.object(choosing, '_MOST_POOL', 50))
    self.enter_context(
      mock.patch.multiple(align, _FRESH_SEEDS=1, _FRESH_STATES=8)
    )


class WordsTest(_Case):
  def test_a_match_says_what_it_left_out_and_has_no_ratios(self):
    text, verbose = str(_match()), _match().to_text(verbose=True)
    self.assertStartsWith(text, f'match: {_ARM} on {cpu.NAME} (cpu)')
    self.assertIn('In 8 states, the backend agrees', text)
    self.assertIn('never exercised', text)
    self.assertNotIn('kinematics', text)
    self.assertRegex(verbose, r'kinematics +ok +within rounding')

  def test_a_warning_stands_above_the_notes_even_of_a_match(self):
    notes = 'a remark', f'{checks.WARNING}the masses do nothing'
    text = _text(dataclasses.replace(_match().results[0], notes=notes))
    self.assertLess(text.index('warning: the masses'), text.index('note: a'))

  @parameterized.parameters(
    ('warp', 'cpu', True), ('warp', 'cuda:0', False), ('mujoco', 'cpu', False)
  )
  def test_what_repeats_on_a_cpu_may_not_on_cuda(self, backend, device, warns):
    same = determinism.Scatter(None, 0, 0)
    outcome = determinism.Outcome(same, same, None, False, None, None)
    found = determinism.Determinism(
      results.Result('model', backend, results.MATCH, 9, device=device),
      4,
      (determinism.Mode('default', outcome, 'not timed'),),
    )
    described = determinism.describe([found])
    self.assertEqual('On CUDA' in terminal.render(described), warns)
    self.assertEqual(described.word == 'repeats on the CPU', warns)

  def test_many_findings_fit_a_screen_and_verbose_has_them_all(self):
    found = tuple(
      results.Finding(1, 'bias', f'field{n}', 'dof', None, 0, 1, 0, 1, 9)
      for n in range(30)
    )
    result = _match().results[0].with_findings(found)
    self.assertLessEqual(len(_text(result).splitlines()), 30)
    self.assertIn('--verbose lists 22 more findings', _text(result))
    self.assertEqual(_text(result, verbose=True).count('bias: field'), 30)

  def test_a_terminal_wraps_sentences_but_not_what_is_pasted(self):
    with cpu.registered(_Warm):
      report = mujoco_parity.check(_ARM, **_QUICK)
    lines = report.to_text(width=40).splitlines()[1:]
    long = [line.strip() for line in lines if len(line) > 40]
    self.assertNotEmpty(long)
    for line in long:
      self.assertStartsWith(line, 'mujoco_parity.')

  def test_the_answers_come_in_order_and_the_commands_run_as_printed(self):
    flags = f'--backend={cpu.NAME}', '--steps=8', '--levels=1,2'
    with cpu.registered(_Warm):
      text = fixture.cli('check', _ARM, *flags).out
      order = 'in 8 of 8 states', 'qvel', 'cause: ', 'What to do next'
      places = [text.index(each) for each in order]
      self.assertEqual(places, sorted(places))
      printed = {
        words[1]: words[1:]
        for line in text.splitlines()
        if line.strip().startswith('mujoco-parity ')
        and (words := shlex.split(line))
      }
      self.assertContainsSubset(flags, printed['align'])
      self.assertEqual(fixture.cli(*printed['align']).code, 0)
      fixture.cli(*printed['check'])
      again = fixture.cli('check', _ARM, *flags, '--accept=accepted.toml')
    self.assertEqual(again.code, 0, again.out)


class SaveTest(_Case):
  def test_each_ending(self):
    with cpu.registered(_Warm):
      report = mujoco_parity.check(_ARM, **_QUICK)
      for ending in ('html', 'json', 'xml', 'toml'):
        report.save(pathlib.Path(f'report.{ending}'))
      accepted = mujoco_parity.check(_ARM, accept='report.toml', **_QUICK)
    self.assertEqual((report.verdict, accepted.verdict), ('differs', 'match'))
    self.assertIn('data-scene', pathlib.Path('report.html').read_text())
    saved = json.loads(pathlib.Path('report.json').read_text())
    self.assertEqual(saved, report.to_dict())
    root = ElementTree.parse('report.xml').getroot()
    self.assertIsNotNone(root.find('.//testcase[@name="solver"]/failure'))

  @parameterized.parameters(
    ('report.txt', 'unknown ending'),
    ('kept.toml', 'exists'),
    ('kept.json', 'will not replace'),
    ('absent/report.json', 'no folder'),
    (None, 'give a path'),
  )
  def test_refusals(self, path, message):
    for name in ('kept.toml', 'kept.json'):
      pathlib.Path(name).write_text('{"mine": 1}')
    with self.assertRaisesRegex(mujoco_parity.InputError, message):
      _match().save(path)

  def test_an_input_is_safe_from_any_folder(self):
    pathlib.Path('ctrl.json').write_text('0,0,0,0\n')
    with cpu.registered():
      report = mujoco_parity.check(_ARM, backend=cpu.NAME, ctrl='ctrl.json')
    pathlib.Path('below').mkdir()
    with contextlib.chdir('below'):
      with self.assertRaisesRegex(mujoco_parity.InputError, 'is an input'):
        report.save('../ctrl.json')

  def test_a_report_can_be_pickled(self):
    with cpu.registered():
      report = mujoco_parity.check(_ARM, policy=lambda m, d: None, **_QUICK)
    self.assertEqual(str(pickle.loads(pickle.dumps(report))), str(report))


class GoingOnTest(_Case):
  def test_align_and_reduce_take_a_report_with_its_own_states(self):
    mjm = fixture.example('arm')
    states = [mujoco.MjData(mjm) for _ in range(3)]
    self.enter_context(mock.patch.object(registry, 'script', lambda _: None))
    with cpu.registered(_Warm):
      report = mujoco_parity.check(mjm, backend=cpu.NAME, states=states)
      aligned = mujoco_parity.align(report)
      reduced = mujoco_parity.reduce(report, 'small.xml')
      nothing = mujoco_parity.reduce(aligned, 'none.xml')
    alignment = aligned.results[0].extra['alignment']
    self.assertEqual(alignment['overrides'], ('flag.warmstart=disable',))
    self.assertEqual((aligned.verdict, alignment['states']), ('match', 3))
    self.assertIn('reduction', reduced.results[0].extra)
    self.assertEqual((nothing.verdict, nothing.results[0].extra), ('match', {}))
    with self.assertRaisesRegex(mujoco_parity.InputError, 'only the report'):
      reduced.save('small.toml')


if __name__ == '__main__':
  absltest.main()
