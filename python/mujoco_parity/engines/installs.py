"""Advises pip installs that exist, and that keep the user's MuJoCo version."""

import importlib.metadata
import importlib.util
import re

import mujoco

from mujoco_parity import errors

Version = tuple[int, ...]

OLDEST, NEWEST = (3, 10, 0), (4, 2, 0)
NEWEST_WARP = (1, 20)
# from 4.0, `mujoco` only gathers mujoco-core and the viewer
_MUJOCO = ('mujoco-core', 'mujoco')


class Package:
  """A distribution that a backend needs."""

  name: str
  module: str  # what it is imported as
  paired = False  # whether it is released with MuJoCo, under MuJoCo's version
  uses: tuple[str, ...] = ()  # distributions whose versions bear on its results

  def requirements(self, version: Version) -> list[str]:
    """Returns what pip must install beside this version of MuJoCo."""
    # a build from source has a patch number that no release has
    if self.paired:
      return [f'{self.name}=={text((*version[:2], 0))}']
    return [self.name]


class Needs:
  """What must be installed for a backend to run."""

  packages: tuple[Package, ...] = ()

  def elsewhere(self, version: Version) -> str | None:
    """Says what to do if no install can work beside this version of MuJoCo."""
    del version
    return None

  def require(self, backend: str) -> None:
    """Raises InputError, with advice, unless the packages are usable."""
    for package in self.packages:
      if not importlib.util.find_spec(package.module):
        raise errors.InputError(
          f'backend {backend} is not installed: it needs {package.name}; '
          + self.advice()
        )
      least = package.paired and least_version(package.name, *_MUJOCO)
      if least and numbers(mujoco.__version__) < least:
        raise errors.InputError(
          f'{package.name} {installed(package.name)} needs mujoco '
          f'{text(least)} or later, and this is {mujoco.__version__}; '
          + self.advice()
        )

  def are_of_another_release(self) -> bool:
    """Whether a package was released with another MuJoCo; it may still work."""
    versions = (installed(each.name) for each in self.packages if each.paired)
    series = numbers(mujoco.__version__)[:2]
    return any(numbers(each)[:2] != series for each in versions if each)

  def advice(self) -> str:
    """Says how to install the packages that go with the installed MuJoCo."""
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
    with_extras = {re.sub(r'\[.*\]', '', r) for r in wanted if '[' in r}
    plain = [r for r in wanted if r not in with_extras]
    quoted = (f'"{each}"' if '[' in each else each for each in plain)
    return f'run: pip install {" ".join(quoted)}'


def _engine() -> list[str]:
  """Returns the requirement that keeps pip from replacing MuJoCo."""
  for name in _MUJOCO:
    if version := installed(name):
      return [f'{name}=={version}']
  return []


def installed(distribution: str) -> str | None:
  try:
    return importlib.metadata.version(distribution)
  except importlib.metadata.PackageNotFoundError:
    return None


def least_version(distribution: str, *needed: str) -> Version | None:
  """Returns the oldest release of a dependency that a distribution accepts.

  Args:
    distribution: the name of an installed distribution.
    *needed: the names that the dependency may go by.
  """
  try:
    requirements = importlib.metadata.requires(distribution) or []
  except importlib.metadata.PackageNotFoundError:
    return None
  for requirement in requirements:
    found = re.match(r'([\w-]+)[^;]*?[>=]=\s*(\d+(\.\d+)*)', requirement)
    if found and found[1] in needed:
      return numbers(found[2])
  return None


def require_float64() -> None:
  """Raises InputError if the installed MuJoCo was built with mjUSESINGLE."""
  sizes = getattr(mujoco, 'MJTNUM_BYTES', 8), mujoco.MjOption().gravity.itemsize
  if min(sizes) < 8:
    raise errors.InputError(
      'the installed MuJoCo computes in float32, so it cannot be the '
      'reference; install one of its usual wheels, which compute in float64'
    )


def numbers(version: str) -> Version:
  return tuple(int(part) for part in re.findall(r'\d+', version)[:3])


def text(version: Version) -> str:
  return '.'.join(map(str, version))
