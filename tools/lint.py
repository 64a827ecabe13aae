"""Runs every linter on the files that git tracks or would track.

Usage: ./bazelw run //tools:lint -- [--fix] [PATH...]
"""

import argparse
import os
import subprocess
import sys

_STARLARK = ('.bazel', '.BUILD', '.bzl')


def _files(paths: list[str]) -> list[str]:
  listing = subprocess.check_output(
    ['git', 'ls-files', '-z', '-co', '--exclude-standard', '--', *paths],
    text=True,
  )
  return [name for name in listing.split('\0') if os.path.isfile(name)]


def _commands(args: argparse.Namespace) -> dict[str, list[str]]:
  """Returns each linter's command, if it has a file to look at."""
  files = _files(args.paths)
  python = [name for name in files if name.endswith('.py')]
  cc = [name for name in files if name.endswith(('.cc', '.h'))]
  starlark = [name for name in files if name.endswith(_STARLARK)]

  commands = {}
  if python:
    fix = ['--fix'] if args.fix else []
    check = [] if args.fix else ['--diff']
    # format first for long lines, and again for what the fixes left behind
    if args.fix:
      subprocess.run([args.ruff, 'format', '--silent', *python], check=False)
    commands['ruff check'] = [args.ruff, 'check', '--quiet', *fix, *python]
    commands['ruff format'] = [args.ruff, 'format', '--quiet', *check, *python]
  if any(name.startswith(('benchmarks/', 'python/')) for name in python):
    commands['mypy'] = [sys.executable, '-m', 'mypy', '--no-error-summary']
  if cc:
    mode = ['-i'] if args.fix else ['--dry-run', '--Werror']
    commands['clang-format'] = [args.clang_format, *mode, *cc]
  if starlark:
    mode = ['--lint=fix'] if args.fix else ['--mode=check', '--lint=warn']
    commands['buildifier'] = [args.buildifier, *mode, *starlark]
  return commands


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument('paths', nargs='*', help='from the repository root')
  parser.add_argument('--fix', action='store_true', help='rewrite files')
  for program in ('buildifier', 'clang_format', 'ruff'):
    parser.add_argument(
      f'--{program}', type=os.path.abspath, help=argparse.SUPPRESS
    )
  args = parser.parse_args()

  os.chdir(os.environ['BUILD_WORKSPACE_DIRECTORY'])
  failed = [
    name
    for name, command in _commands(args).items()
    if subprocess.run(command, check=False).returncode
  ]
  if failed:
    sys.exit(f'lint failed: {", ".join(failed)}')
  print('lint passed')


if __name__ == '__main__':
  main()
