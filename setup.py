"""Compiles the judge, and adds the extras and the rest of cc/.

That rest needs MuJoCo's headers; engines/reference/building.py compiles it.
"""

import glob
import importlib.metadata
import os
import re
import site
import sysconfig

import setuptools
from setuptools.command import build_ext

_SOURCE = 'mujoco_parity._source.cc'
# the same options as in tools/cc.bzl
_OPTIONS = ['-O3', '-ffp-contract=off', '-fvisibility=hidden', '-std=c++17']
_NEEDS = """mujoco-parity cannot compile its judge: {}
It needs a C++17 compiler (`c++`, or the one that $CXX names), Python's headers
and pybind11. On Debian or Ubuntu: `apt install g++ python3-dev`. With conda:
`conda install -c conda-forge cxx-compiler`. With --no-build-isolation, also
`pip install pybind11`."""


class _BuildJudge(build_ext.build_ext):
  """Compiles on all cores, and says what is missing if it cannot."""

  def run(self) -> None:
    headers = sysconfig.get_path('include')
    if not os.path.exists(os.path.join(headers, 'Python.h')):
      raise SystemExit(_NEEDS.format(f'there is no Python.h in {headers}'))
    if self.inplace:
      os.makedirs('python/mujoco_parity/_native/judge', exist_ok=True)
    try:
      import pybind11.setup_helpers

      self.include_dirs.append(pybind11.get_include())
      with pybind11.setup_helpers.ParallelCompile(
        'MUJOCO_PARITY_THREADS', max=8
      ):
        super().run()
    except (
      ImportError,
      setuptools.errors.CCompilerError,
      setuptools.errors.ExecError,
      setuptools.errors.PlatformError,
    ) as error:
      raise SystemExit(_NEEDS.format(error)) from error


def _extensions() -> list[setuptools.Extension]:
  if os.environ.get('MUJOCO_PARITY_PREBUILT'):  # tools/build_wheel.py adds it
    return []
  judge = setuptools.Extension(
    'mujoco_parity._native.judge._core',
    sorted(glob.glob('cc/judge/*.cc')),
    depends=['cc/runner.h', *sorted(glob.glob('cc/judge/*.h'))],
    include_dirs=['.'],
    extra_compile_args=[*_OPTIONS, '-g0'],
    extra_link_args=['-pthread'],
    language='c++',
  )
  return [judge]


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
    include_package_data=False,
    package_data={
      '': ['*.css', '*.html', '*.js', '*.tmpl', '*.toml'],
      _SOURCE: ['*.cc', '*.h'],
    },
    exclude_package_data={_SOURCE: ['*test*']},
    ext_modules=_extensions(),
    cmdclass={'build_ext': _BuildJudge},
    extras_require=extras(_site_folders()),
  )
