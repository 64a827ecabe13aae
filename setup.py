"""Adds the extras, and cc/ for engines/reference/building.py to compile."""

import importlib.metadata
import re
import site

import setuptools

_SOURCE = 'mujoco_parity._source.cc'


def _backend(name: str, folders: list[str]) -> list[str]:
  """Returns the requirements that add a backend and keep the installed MuJoCo.

  Left alone, pip takes the newest backend, and that brings its own MuJoCo.

  Args:
    name: a distribution that is released with MuJoCo, under its version.
    folders: where the packages of the user's environment are.
  """
  # from 4.0, `mujoco` only gathers mujoco-core and the viewer
  for engine in ('mujoco-core', 'mujoco'):
    for found in importlib.metadata.distributions(name=engine, path=folders):
      major, minor, patch = re.findall(r'\d+', found.version)[:3]
      wanted = [
        f'{engine}=={found.version}',
        f'{name}>={major}.{minor}.0,<={major}.{minor}.{patch}',
      ]
      if (name, major, minor) == ('mujoco-warp', '3', '10'):
        wanted.append('warp-lang==1.14.0')  # a newer Warp cannot compile it
      return wanted
  return [f'{name}>=3.10.0']


def extras(folders: list[str]) -> dict[str, list[str]]:
  """Returns the extras for the environment whose packages are in `folders`."""
  warp = _backend('mujoco-warp', folders)
  return {
    'mjx': _backend('mujoco-mjx', folders),
    'newton': [*warp, 'newton'],
    'onnx': ['onnx', 'onnxruntime'],
    'pinocchio': ['pin'],
    'warp': warp,
  }


def _site_folders() -> list[str]:
  # pip takes these off sys.path while it builds, but builds on the same Python
  user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
  return [*user, *site.getsitepackages()]


if __name__ == '__main__':
  setuptools.setup(
    packages=[*setuptools.find_packages('python'), _SOURCE],
    package_dir={'': 'python', _SOURCE: 'cc'},
    package_data={
      '': ['*.css', '*.html', '*.js', '*.tmpl', '*.toml'],
      _SOURCE: ['*.cc', '*.h'],
    },
    exclude_package_data={_SOURCE: ['*test*']},
    extras_require=extras(_site_folders()),
  )
