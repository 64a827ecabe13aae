"""The package keeps to the map in docs/contributing.md."""

import ast
import pathlib
import re

from absl.testing import absltest
from absl.testing import parameterized

import mujoco_parity
from mujoco_parity.engines import table

# a room imports only from those before it
_ROOMS = (
  'core io engines tasks judge levels arbiter explain report commands cli'
).split()
# These come after every room. Other modules at the top come before them all.
_ENTRANCES = ('__init__.py', '__main__.py')
_PACKAGE = pathlib.Path(mujoco_parity.__file__).parent
# Newton is MuJoCo's solver too, so only its lower-case name counts.
_BACKEND = re.compile(
  rf'(?i:warp|mjx|jax|steel|pinocchio)|\b({"|".join(table.ROWS)})\b'
)
# The folders of engines and of frameworks, the table of engines, and the loader
# of Brax's networks, which are written in JAX.
_MAY_NAME_BACKENDS = re.compile(
  r'(engines|tasks)/\w+/|engines/table\.py|io/checkpoints\.py'
)


def _sources():
  return {
    path.relative_to(_PACKAGE).as_posix(): path.read_text()
    for path in _PACKAGE.rglob('*.py')
    if '_native' not in path.parts
  }


def _imports(path, source):
  """Yields the full name of all that a file imports, in functions too."""
  folders = ['mujoco_parity', *path.split('/')[:-1]]
  for node in ast.walk(ast.parse(source)):
    if isinstance(node, ast.Import):
      yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
      base = folders[: len(folders) + 1 - node.level] if node.level else []
      for alias in node.names:
        yield '.'.join(filter(None, [*base, node.module, alias.name]))


def _rank(name):
  if name in _ENTRANCES or name in {*mujoco_parity.__all__, ''}:
    return len(_ROOMS)
  return _ROOMS.index(name) if name in _ROOMS else -1


def _backward_imports(sources):
  return [
    f'{path} imports {name}'
    for path, source in sources.items()
    for name in _imports(path, source)
    if (parts := f'{name}.'.split('.'))[0] == 'mujoco_parity'
    and _rank(parts[1]) > _rank(path.split('/')[0])
  ]


def _texts(source):
  """Yields a file's strings, but for docstrings, which may give examples."""
  nodes = list(ast.walk(ast.parse(source)))
  docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
  for node in nodes:
    if isinstance(node, ast.Constant) and node not in docstrings:
      yield str(node.value)


def _named_backends(sources):
  return [
    f'{path} has {text!r}'
    for path, source in sources.items()
    if not _MAY_NAME_BACKENDS.match(path)
    for text in (*_imports(path, source), *_texts(source))
    if _BACKEND.search(text)
  ]


class StructureTest(parameterized.TestCase):
  def test_every_folder_is_a_room(self):
    folders = {path.split('/')[0] for path in _sources() if '/' in path}
    self.assertCountEqual(folders, _ROOMS)

  def test_a_room_imports_only_from_those_before_it(self):
    self.assertEmpty(_backward_imports(_sources()))

  @parameterized.parameters(
    ('judge/a.py', 'from mujoco_parity.levels import verdict'),
    ('judge/a.py', 'from mujoco_parity import report'),
    ('judge/a.py', 'from mujoco_parity import check'),
    ('judge/a.py', 'import mujoco_parity'),
    ('core/a.py', 'def f():\n  import mujoco_parity.io.models'),
    ('report/html/a.py', 'from ...cli import main'),
    ('errors.py', 'from mujoco_parity.core import batch'),
  )
  def test_a_backward_import_is_found(self, path, source):
    self.assertLen(_backward_imports({path: source}), 1)

  def test_no_backend_is_named_outside_its_folder(self):
    self.assertEmpty(_named_backends(_sources()))

  @parameterized.parameters(
    "if name == 'native32': pass",
    "remedy = f'set JAX_ENABLE_X64={value}'",
    'from mujoco_parity.engines.newton import engine',
    'import mujoco_warp',
  )
  def test_a_named_backend_is_found(self, source):
    self.assertLen(_named_backends({'explain/a.py': source}), 1)
    self.assertLen(_named_backends({'tasks/a.py': source}), 1)
    self.assertEmpty(_named_backends({'tasks/playground/a.py': source}))


if __name__ == '__main__':
  absltest.main()
