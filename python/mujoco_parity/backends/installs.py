"""Advises installs that exist, and that leave the user's MuJoCo as it is."""

from collections.abc import Sequence
import importlib.metadata
import re

import mujoco

OLDEST, NEWEST = (3, 10, 0), (4, 2, 0)
# released together with MuJoCo, under its version
PAIRED = ('mujoco-warp', 'mujoco-mjx')

# the only Newton that was tried
_NEWTON = 'newton==1.9.0'
# its SolverMuJoCo runs on these alone
NEWTON_MUJOCO = (4, 1)
NEWTON_ELSEWHERE = (
  f'in another environment run: pip install {_NEWTON} mujoco-core==4.1.0 '
  'mujoco-warp==4.1.0'
)
_MJX_ELSEWHERE = (
  'in another environment run: pip install mujoco-mjx==4.1.0 mujoco-core==4.1.0'
)
_WARP_PATCH_RELEASES = ((4, 0, 1),)


def advice(packages: Sequence[str]) -> str:
  """Says how to get these distributions, to go with the installed MuJoCo."""
  version = numbers(mujoco.__version__)
  series = text(version[:2])
  if 'mujoco-mjx' in packages and series == '4.0':
    return f'mujoco-mjx has no release for MuJoCo 4.0; {_MJX_ELSEWHERE}'
  # MJWarp 3.10 sets no upper bound, and a newer Warp cannot compile it
  old_warp = 'mujoco-warp' in packages and series == '3.10'
  if old_warp and 'newton' in packages:
    return (
      f'Newton needs a newer Warp than MJWarp 3.10 can use; {NEWTON_ELSEWHERE}'
    )
  wanted = [_requirement(package, version) for package in packages]
  wanted += ['warp-lang==1.14.0'] * old_warp
  if paired := [package for package in packages if package in PAIRED]:
    if version[:2] > NEWEST[:2]:
      return (
        f'install {" and ".join(packages)}; {paired[0]} must be the release '
        f'for MuJoCo {series}, if it has one'
      )
    wanted += _engine()
  return f'run: pip install {" ".join(wanted)}'


def _requirement(package: str, version: tuple[int, ...]) -> str:
  if package not in PAIRED:
    return _NEWTON if package == 'newton' else package
  # a build from source has a patch number that no release has
  if not (package == 'mujoco-warp' and version in _WARP_PATCH_RELEASES):
    version = (*version[:2], 0)
  return f'{package}=={text(version)}'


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


def numbers(version: str) -> tuple[int, ...]:
  return tuple(int(part) for part in re.findall(r'\d+', version)[:3])


def text(version: tuple[int, ...]) -> str:
  return '.'.join(map(str, version))
