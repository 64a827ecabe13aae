"""Describes this interpreter as JSON, or says why the build cannot use it."""

import importlib.util
import json
import os
import sys
import sysconfig


def main():
  include = sysconfig.get_path('include')
  if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f'{sys.executable} is older than Python 3.11')
  if not os.path.exists(os.path.join(include, 'Python.h')):
    sys.exit(f'{sys.executable} has no Python.h')
  has_pip = importlib.util.find_spec('pip') is not None
  if not has_pip and not importlib.util.find_spec('ensurepip'):
    sys.exit(f'{sys.executable} has neither pip nor ensurepip')

  description = {
    # past any virtual environment, whose packages the build must not see
    'executable': os.path.realpath(sys._base_executable),
    'include': include,
    'pip_python': sys.executable if has_pip else None,
    'version': sysconfig.get_python_version(),
  }
  print(json.dumps(description))


if __name__ == '__main__':
  main()
