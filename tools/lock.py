"""Locks each third_party/pypi/NAME.in, by version and hash, as NAME.txt.

Usage: ./bazelw run //tools:lock -- [--upgrade] [NAME...]

A set whose .in file has the line `-c BASE.txt` is a layer: it keeps BASE's
versions, and its lock file leaves out the packages that BASE installs. One with
the line `# no-deps` is wanted for its data, and locked without dependencies.
The line `# without: NAME...` leaves those packages out of the lock file.
"""

import argparse
import os
import pathlib
import re
import subprocess
import sys


def _bases(source: pathlib.Path) -> list[str]:
  return re.findall(r'^-c +(\S+)', source.read_text(), re.MULTILINE)


def _lock(uv: str, source: pathlib.Path, upgrade: bool) -> None:
  command = [
    uv,
    'pip',
    'compile',
    source.name,
    f'--output-file={source.stem}.txt',
    f'--python={sys.executable}',
    '--python-version=3.11',
    '--universal',
    '--generate-hashes',
    '--no-annotate',
    '--custom-compile-command=./bazelw run //tools:lock',
    '--quiet',
  ]
  if upgrade:
    command.append('--upgrade')
  if '# no-deps' in source.read_text().splitlines():
    command.append('--no-deps')
  for names in re.findall(
    r'^# without: (.*)', source.read_text(), re.MULTILINE
  ):
    command += [f'--no-emit-package={name}' for name in names.split()]
  for base in _bases(source):
    pins = source.with_name(base).read_text()
    for name in re.findall(r'^([\w.-]+)==', pins, re.MULTILINE):
      command.append(f'--no-emit-package={name}')
  if subprocess.run(command, cwd=source.parent, check=False).returncode:
    sys.exit(f'cannot lock {source.name}')
  print(f'locked {source.stem}.txt')


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument('uv', help='path of uv, supplied by Bazel')
  parser.add_argument('names', nargs='*', help='default: every set')
  parser.add_argument('--upgrade', action='store_true', help='drop old pins')
  args = parser.parse_intermixed_args()

  root = pathlib.Path(os.environ['BUILD_WORKSPACE_DIRECTORY'])
  sets = {path.stem: path for path in root.glob('third_party/pypi/*.in')}
  if unknown := set(args.names) - set(sets):
    parser.error(f'no set {min(unknown)}; there are {", ".join(sorted(sets))}')

  # layers last, so that they see their base's new pins
  sources = [sets[name] for name in args.names or sorted(sets)]
  for source in sorted(sources, key=lambda path: bool(_bases(path))):
    _lock(os.path.abspath(args.uv), source, args.upgrade)


if __name__ == '__main__':
  main()
