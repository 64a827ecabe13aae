"""`bisect` dates planted faults, in real child processes; see releases.py."""

import itertools
import json
import os
import re
import sys
import tomllib
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized

from mujoco_parity.commands.bisect import releases
from mujoco_parity.commands.bisect import search
from tests import fixture
from tests import releases as stand_in

_MODEL = fixture.MODELS / 'damped_pendulum.xml'
_FLAGS = (
  '--keyframe=0 --steps=1 --levels=1 --shadow=emulated '
  '--override=flag.sensor=disable'
).split()
_BIAS, _PASSIVE = 'bias: qfrc_bias', 'passive: qfrc_passive'
_WRONG = {'backend': 1.01}


class SearchTest(absltest.TestCase):
  def _run(self, row, first=()):
    ran = []
    search.run(len(row), lambda i: ran.append(i) or row[i], first)
    self.assertCountEqual(ran, set(ran))
    return ran

  def test_agrees_with_a_run_of_all_whichever_are_skipped(self):
    def changes(row, places):
      judged = [i for i in sorted(places) if row[i] is not None]
      return [(a, b) for a, b in itertools.pairwise(judged) if row[a] != row[b]]

    for shown in itertools.combinations_with_replacement('abc', 6):
      for kept in itertools.product((False, True), repeat=6):
        row = [s if k else None for s, k in zip(shown, kept, strict=True)]
        self.assertEqual(changes(row, self._run(row)), changes(row, range(6)))

  def test_one_change_among_many_takes_few_runs(self):
    self.assertLen(self._run('a' * 40 + 'b' * 25), 8)

  def test_a_release_that_was_asked_for_shows_what_came_and_went(self):
    self.assertCountEqual(self._run('aaabaaa'), [0, 6])
    self.assertContainsSubset([2, 3, 4], self._run('aaabaaa', [3]))


class RequirementsTest(parameterized.TestCase):
  @parameterized.parameters(
    ('warp', '3.10.0.2', 'mujoco>=3.10,<=3.10.0 warp-lang==1.14.0'),
    ('warp', '3.17.0', 'mujoco>=3.17,<=3.17.0'),
    ('warp', '4.0.1', 'mujoco-core>=4.0,<=4.0.1'),
    ('mjx_warp', '4.1.0', 'mujoco-core>=4.1,<=4.1.0 mujoco-mjx[warp]==4.1.0'),
  )
  def test_a_release_gets_what_it_was_made_for(self, backend, release, others):
    self.assertEqual(
      releases.requirements(backend, release),
      [f'{releases.package(backend)}=={release}', *others.split()]
      + list(releases.OURS),
    )

  def test_our_own_are_those_of_the_project(self):
    project = tomllib.loads((fixture.ROOT / 'pyproject.toml').read_text())
    listed = project['project']['dependencies']
    self.assertCountEqual(
      releases.OURS, [e for e in listed if not re.match('plotly|pybind11', e)]
    )


class CommandTest(fixture.TestCase):
  def setUp(self):
    super().setUp()
    self.folder = self.folder.absolute()
    own = {'PATH': f'{self.folder}', 'MUJOCO_PARITY_CACHE': f'{self.folder}'}
    self.enter_context(mock.patch.dict(os.environ, own))

  def _bisect(self, listed, *flags):
    """Returns how the command ended, and its `extra.bisect`."""
    stand_in.publish(self.folder, listed)
    path, (old, *_, new) = self.folder / 'report.json', listed
    versions = f'--versions={old},{new}'
    ran = fixture.cli(
      'bisect', _MODEL, *_FLAGS, versions, f'--json={path}', *flags
    )
    self.assertIn(ran.code, (0, 1, 3), ran.err)
    (result,) = json.loads(path.read_text())['results']
    return ran, result['extra']['bisect']

  def _installs(self):
    return (self.folder / 'installs').read_text().split()

  def _dates(self, changes):
    return [(each['from'], each['to'], each['verdict']) for each in changes]

  def _shifts(self, change):
    return [(f['finding'], f['came'], f['side']) for f in change['findings']]

  def test_a_mended_fault_is_dated_and_environments_are_kept(self):
    listed = {f'3.{n}.0': _WRONG if n < 13 else {} for n in range(10, 15)}
    page, junit = self.folder / 'page.html', self.folder / 'junit.xml'
    ran, found = self._bisect(listed, f'--html={page}', f'--junit={junit}')
    self.assertEqual(ran.code, 0)
    self.assertEqual(
      self._dates(found['changes']), [('3.12.0', '3.13.0', 'match')]
    )
    self.assertEqual(
      self._shifts(found['changes'][0]), [(_BIAS, False, 'backend')]
    )
    self.assertEqual(found['not_run'], ['3.11.0'])
    for text in (ran.out, page.read_text()):
      self.assertIn('3.12.0 to 3.13.0: match', text)

    ran, _ = self._bisect(listed, '--versions=3.10,3.11.0')
    self.assertEqual(ran.code, 1)
    self.assertIn('no change', ran.out)
    self.assertCountEqual(self._installs(), listed)

  @parameterized.parameters(
    ('mujoco', _WRONG, _WRONG | {'mujoco': 1.01}),
    ('both', _WRONG, {'backend': 1.02, 'mujoco': 1.02}),
    ('states', {'damping': 2}, {'damping': 2, 'qvel': 0}),
  )
  def test_what_changed(self, side, old, new):
    _, found = self._bisect({'3.10.0': old, '3.11.0': new})
    self.assertEqual(self._shifts(found['changes'][0])[0][1:], (False, side))

  def test_a_variant_leaves_the_side_unknown(self):
    _, found = self._bisect(
      {'3.10.0': {}, '3.11.0': _WRONG}, f'--backend_model={_MODEL}'
    )
    self.assertEqual(
      self._shifts(found['changes'][0]), [(_BIAS, True, 'unknown')]
    )

  def test_one_finding_in_the_place_of_another(self):
    ran, found = self._bisect({'3.10.0': _WRONG, '3.10.0.1': {'damping': 2}})
    self.assertEqual(ran.code, 1)
    self.assertEmpty(found['changes'])
    self.assertEqual(
      self._shifts(found['finding_changes'][0]),
      [(_BIAS, False, 'backend'), (_PASSIVE, True, 'backend')],
    )

  def test_every_finds_what_came_and_went(self):
    listed = {'3.10.0': {}, '3.10.0.1': _WRONG, '3.10.0.2': {}}
    _, found = self._bisect(listed, '--every')
    self.assertEqual(
      self._dates(found['changes']),
      [('3.10.0', '3.10.0.1', 'differs'), ('3.10.0.1', '3.10.0.2', 'match')],
    )

  def test_releases_that_cannot_be_judged_are_listed(self):
    ran, found = self._bisect({
      '3.9.0': {},
      '3.10.0': _WRONG,
      '3.10.0.1': {'refused': True},
      '3.10.0.2': {'crashes': True},
      '3.10.0.3': {},
      '3.11.0': {'unloaded': True},
    })  # fmt: skip
    for release, why in {
      '3.9.0': 'not supported',
      '3.10.0.1': 'cannot be installed: no wheel',
      '3.10.0.2': 'crashed',
      '3.11.0': 'cannot load',
    }.items():
      self.assertIn(why, found['skipped'][release])
      self.assertRegex(ran.out, f'skipped {re.escape(release)}: .*{why}')
    (change,) = found['changes']
    self.assertEqual(change['skipped'], ['3.10.0.1', '3.10.0.2'])
    # the last judged release matches, but it is not the one that was asked for
    self.assertEqual(ran.code, 3)
    self.assertNotIn('3.9.0', self._installs())

  def test_a_mistyped_flag_stops_after_two_releases(self):
    stand_in.publish(self.folder, {f'3.{n}.0': {} for n in range(10, 15)})
    ran = fixture.cli(
      'bisect', _MODEL, '--keyframe=hom', '--versions=3.10.0,3.14.0'
    )
    self.assertEqual(ran.code, 2)
    self.assertIn("unknown keyframe 'hom'", ran.err)
    self.assertLen(self._installs(), 2)

  @parameterized.parameters(
    ('give two versions', _MODEL),
    ('not older', _MODEL, '--versions=3.11.0,3.10.0'),
    ('not a version', _MODEL, '--versions=3.10.0,latest'),
    ('no such release', _MODEL, '--versions=8.0,9.0'),
    ('no such file', 'absent.xml', '--versions=3.10,3.11'),
    ('one backend', _MODEL, '--versions=3.10,3.11', '--backend=warp,mjx'),
    ('valid: warp', _MODEL, '--versions=3.10,3.11', '--backend=pinocchio'),
  )
  def test_bad_input(self, message, *arguments):
    stand_in.publish(self.folder, {'3.10.0': {}, '3.11.0': {}})
    ran = fixture.cli('bisect', *arguments)
    self.assertEqual(ran.code, 2)
    self.assertIn(message, ran.err)
    self.assertFalse((self.folder / 'installs').exists())

  def test_without_uv(self):
    with mock.patch.dict(sys.modules, {'uv': None}):
      ran = fixture.cli('bisect', _MODEL, '--versions=3.10,3.11')
    self.assertEqual(ran.code, 2)
    self.assertIn('pip install uv', ran.err)


if __name__ == '__main__':
  absltest.main()
