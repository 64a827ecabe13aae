"""Advises installs that exist, and that leave the user's MuJoCo as it is."""

import importlib.metadata
import importlib.util
import re

import mujoco

from mujoco_parity import errors

Version = tuple[int, ...]

OLDEST, NEWEST = (3, 10, 0), (4, 2, 0)


class Package:
  """A distribution that a backend needs."""

  name: str
  module: str  # what it is imported as
  paired = False  # whether it is released with MuJoCo, under MuJoCo's version
  uses: tuple[str, ...] = ()  # distributions whose versions bear on its results

  def requirements(self, version: Version) -> list[str]:
    """Returns what pip must install beside this version of MuJoCo."""
    # a build from source has a patch number that no release has
    return [self.name + f'=={text((*version[:2], 0))}' * self.paired]


class Needs:
  """What must be installed for a backend to run."""

  packages: tuple[Package, ...] = ()

  def elsewhere(self, version: Version) -> str | None:
    """Says what to do if no install can work beside this version of MuJoCo."""
    del version
    return None

  def require(self, backend: str) -> None:
    """Raises InputError, with advice, unless the packages are usable."""
    series = numbers(mujoco.__version__)[:2]
    for package in self.packages:
      if not importlib.util.find_spec(package.module):
        raise errors.InputError(
          f'backend {backend} is not installed: it needs {package.name}; '
          + self._advice()
        )
      version = package.paired and installed(package.name)
      if version and numbers(version)[:2] != series:
        raise errors.InputError(
          f'{package.name} {version} does not match mujoco '
          f'{mujoco.__version__}; {self._advice()}'
        )

  def _advice(self) -> str:
    version = numbers(mujoco.__version__)
    if advice := self.elsewhere(version):
      return advice
    wanted = [r for each in self.packages for r in each.requirements(version)]
    if paired := [each.name for each in self.packages if each.paired]:
      if version[:2] > NEWEST[:2]:
        names = ' and '.join(each.name for each in self.packages)
        return (
          f'install {names}; {paired[0]} must be the release '
          f'for MuJoCo {text(version[:2])}, if it has one'
        )
      wanted += _engine()
    return f'run: pip install {" ".join(wanted)}'


def _engine() -> list[str]:
  """Returns the requirement that keeps pip from replacing MuJoCo."""
  # from 4.0, `mujoco` only gathers mujoco-core and the viewer
  for name in ('mujoco-core', 'mujoco'):
    if version := installed(name):
      return [f'{name}=={version}']
  return []


def installed(distribution: str) -> str | None:
  try:
    return importlib.metadata.version(distribution)
  except importlib.metadata.PackageNotFoundError:
    return None


def numbers(version: str) -> Version:
  return tuple(int(part) for part in re.findall(r'\d+', version)[:3])


def text(version: Version) -> str:
  return '.'.join(map(str, version))
