"""Prints, as Starlark, what each Python file of a folder of tests needs.

Usage: test_needs.py FOLDER
"""

import ast
from collections.abc import Iterator
import json
import pathlib
import re
import sys

_OURS = ('mujoco_parity', 'tests')


def imports(source: str) -> list[str]:
  """Returns the names such as `mujoco_parity.io` and `tests.cpu` it imports."""
  names = (name.split('.')[:2] for name in _imported(source))
  return sorted({'.'.join(name) for name in names if name[0] in _OURS})


def _imported(source: str) -> Iterator[str]:
  try:
    nodes = ast.walk(ast.parse(source))
  except SyntaxError:
    return  # its own test reports this, and the other tests still run
  for node in nodes:
    if isinstance(node, ast.Import):
      yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
      yield from (f'{node.module}.{alias.name}' for alias in node.names)


def needs(folder: pathlib.Path) -> dict[str, list[str]]:
  """Returns each file's imports, with those of the helpers that it imports."""
  direct = {
    path.relative_to(folder).as_posix(): imports(path.read_text())
    for path in sorted(folder.rglob('*.py'))
  }
  found = {}
  for path, names in direct.items():
    reached, unread = set(), set(names)
    while unread:
      reached.add(name := unread.pop())
      helper = re.sub(r'^tests\.(\w+)$', r'\1.py', name)
      unread |= set(direct.get(helper, ())) - reached
    found[path] = sorted(reached)
  return found


if __name__ == '__main__':
  print('NEEDS =', json.dumps(needs(pathlib.Path(sys.argv[1])), indent=2))
