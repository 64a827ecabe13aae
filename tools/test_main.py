"""Runs a Bazel test: test_main.py (FILE | -m MODULE) ARGUMENT...

Gives the test a kernel cache that outlives it, and fills in the paths that are
known only at run time, such as {XML_OUTPUT_FILE}.
"""

import os
import runpy
import stat
import sys

_PLACEHOLDERS = (
  'BUILD_WORKSPACE_DIRECTORY',
  'TEST_UNDECLARED_OUTPUTS_DIR',
  'XML_OUTPUT_FILE',
)
_ENGINE_CACHES = {'JAX_COMPILATION_CACHE_DIR': 'jax', 'WARP_CACHE_PATH': 'warp'}


def _persistent_cache() -> str | None:
  """Returns this user's cache folder, or None if it is not safe to use."""
  # not the home folder, which .bazelrc has no way to make writable
  path = f'/var/tmp/mujoco-parity-{os.getuid()}'
  try:
    os.makedirs(path, mode=0o700, exist_ok=True)
    status = os.lstat(path)
  except OSError:
    return None

  # the cache holds machine code, so nobody else may write to it
  private = (
    stat.S_ISDIR(status.st_mode)
    and status.st_uid == os.getuid()
    and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
  )
  return path if private and os.access(path, os.W_OK) else None


def main() -> None:
  if 'TEST_TMPDIR' in os.environ and not os.getenv('MUJOCO_PARITY_CACHE'):
    cache = _persistent_cache() or os.environ['TEST_TMPDIR']
    os.environ['MUJOCO_PARITY_CACHE'] = cache

  # for a test that calls an engine itself, or through a framework
  if 'TEST_TMPDIR' in os.environ:
    for variable, name in _ENGINE_CACHES.items():
      folder = os.path.join(os.environ['MUJOCO_PARITY_CACHE'], name)
      os.environ.setdefault(variable, folder)

  # the arguments name runfiles, so stay among them under `bazel run` too
  os.environ.pop('BUILD_WORKING_DIRECTORY', None)

  args = sys.argv[1:]
  for name in filter(os.getenv, _PLACEHOLDERS):
    args = [arg.replace(f'{{{name}}}', os.environ[name]) for arg in args]

  # In this process: a new Python would lack the import path that the launcher
  # made, since rules_python does not put it in the environment.
  if args[0] == '-m':
    sys.argv = args[1:]
    runpy.run_module(args[1], run_name='__main__', alter_sys=True)
  else:
    sys.argv = args
    runpy.run_path(args[0], run_name='__main__')


if __name__ == '__main__':
  main()
