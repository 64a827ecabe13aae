"""Tests debian_fetch.sh on a local mirror, with apt set up as Ubuntu's is."""

import functools
import hashlib
import http.server
import os
import pathlib
import shutil
import subprocess
import threading

from absl.testing import absltest
from absl.testing import parameterized

_SCRIPT = pathlib.Path(__file__).with_name('debian_fetch.sh')
_NAME = 'mujoco_2.2.2.orig.tar.gz'
_CONTENT = b'the source'
_STANZA = """Types: deb
URIs: {}
Suites: noble noble-updates
Components: main restricted universe multiverse
"""


class _QuietHandler(http.server.SimpleHTTPRequestHandler):
  def log_message(self, *_):
    """Keeps requests out of the test's log."""


@absltest.skipUnless(shutil.which('apt-get'), 'this machine has no apt')
class FetchTest(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.folder = self.create_tempdir()
    self.root = pathlib.Path(self.folder)
    handler = functools.partial(_QuietHandler, directory=self.root)
    server = self.enter_context(
      http.server.ThreadingHTTPServer(('127.0.0.1', 0), handler)
    )
    threading.Thread(target=server.serve_forever).start()
    self.addCleanup(server.shutdown)
    self.url = f'http://127.0.0.1:{server.server_port}'

  def _publish(self, mirror, component, content=_CONTENT):
    path = f'{mirror}/pool/{component}/m/mujoco/{_NAME}'
    self.folder.create_file(path, content, 'wb')

  def _fetch(self, name, sources):
    """Runs the script with an apt that knows only the given sources file."""
    self.folder.create_file(f'etc/sources.list.d/{name}', sources)
    config = self.create_tempfile(
      content=f'Dir::Etc "{self.root}/etc"; Dir::Cache "{self.root}/cache";'
      f'Dir::State "{self.root}/state"; Acquire::http::Proxy "DIRECT";'
    )
    paths = [f'pool/{part}/m/mujoco/{_NAME}' for part in ('main', 'universe')]
    return subprocess.run(
      [
        'bash',
        _SCRIPT.absolute(),
        hashlib.sha256(_CONTENT).hexdigest(),
        *paths,
      ],
      cwd=self.root,
      env={'PATH': os.environ['PATH'], 'APT_CONFIG': config.full_path},
      capture_output=True,
      text=True,
      check=False,
    )

  def _assert_fetches(self, name, sources):
    ran = self._fetch(name, sources)
    self.assertEqual(ran.returncode, 0, ran.stderr)
    self.assertEqual((self.root / _NAME).read_bytes(), _CONTENT)

  @parameterized.named_parameters(
    ('ubuntu_24_04', 'universe', 'ubuntu.sources', _STANZA),
    ('ubuntu_22_04', 'universe', 'a.list', 'deb {} jammy main restricted\n'),
    ('debian', 'main', 'a.list', 'deb {}/ bookworm main\n'),
  )
  def test_finds_the_source_in_the_pool(self, component, name, sources):
    self._publish('mirror', component)
    self._assert_fetches(name, sources.format(f'{self.url}/mirror'))

  def test_follows_a_list_of_mirrors(self):
    self._publish('ubuntu', 'universe')
    listing = self.create_tempfile(content=f'{self.url}/ubuntu/\n').full_path
    self._assert_fetches('a.sources', _STANZA.format(f'mirror+file:{listing}'))

  def test_passes_over_a_mirror_that_lacks_it_or_has_another_file(self):
    self._publish('other', 'main', b'another file')
    self._publish('ubuntu', 'universe')
    urls = ' '.join(f'{self.url}/{at}' for at in ('empty', 'other', 'ubuntu'))
    self._assert_fetches('a.sources', _STANZA.format(urls))

  def test_says_what_to_do_if_no_mirror_has_it(self):
    self._publish('ubuntu', 'universe', b'another file')
    ran = self._fetch('a.sources', _STANZA.format(f'{self.url}/ubuntu'))
    self.assertEqual(ran.returncode, 1)
    self.assertRegex(ran.stderr, f'no mirror that has {_NAME}.*DEBIAN_MIRROR')
    self.assertFalse((self.root / _NAME).exists())


if __name__ == '__main__':
  absltest.main()
