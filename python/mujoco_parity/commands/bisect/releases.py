"""The releases of a backend between two versions, and what each one needs."""

from collections.abc import Sequence
import re

from mujoco_parity import errors
from mujoco_parity.commands.bisect import environments
from mujoco_parity.engines import installs
from mujoco_parity.engines import registry
from mujoco_parity.engines import table

# The dependencies in pyproject.toml, but for plotly and pybind11: a child draws
# no page, and one check does not repay compiling the reference.
OURS = (
  'absl-py',
  'chardet>=7.8',
  'markupsafe',
  'numpy',
  'tomli-w',
  'trimesh',
)
_FIRST_WITH_CORE = (4,)  # from here `mujoco` only gathers it and the viewer


def order(version: str) -> installs.Version:
  """Returns what sorts versions; 3.10 and 3.10.0 are the same."""
  parts = [int(part) for part in re.findall(r'\d+', version)]
  while parts and not parts[-1]:
    parts.pop()
  return tuple(parts)


def ends(versions: Sequence[str]) -> tuple[str, str]:
  """Returns the older and the newer of --versions, having checked them."""
  given = [each.strip() for each in versions]
  if len(given) != 2:
    raise errors.InputError(
      'give two versions, such as --versions='
      f'{installs.text(installs.OLDEST)},{installs.text(installs.NEWEST)}'
    )
  for each in given:
    if not re.fullmatch(r'[0-9]{1,4}(\.[0-9]{1,4}){1,3}', each):
      newest = installs.text(installs.NEWEST)
      raise errors.InputError(f'{each!r} is not a version such as {newest}')
  old, new = given
  if order(old) >= order(new):
    raise errors.InputError(f'{old} is not older than {new}; give OLD,NEW')
  return old, new


def is_too_old(version: str) -> bool:
  return order(version) < order(installs.text(installs.OLDEST))


def _paired(backend: str) -> list[installs.Package]:
  return [each for each in registry.needs(backend).packages if each.paired]


def package(backend: str) -> str:
  """Returns the distribution whose releases are those of a backend."""
  valid = [name for name in table.ROWS if _paired(name)]
  if backend not in valid:
    raise errors.unknown('backend for bisect', backend, valid)
  return _paired(backend)[0].name


def between(
  uv: environments.Environments, name: str, old: str, new: str
) -> list[str]:
  """Returns a package's releases from `old` to `new` that we can judge."""
  found: list[str] = []
  try:
    release: str | None = uv.newest(name, f'<={new}')
    while release and order(release) >= order(old) and not is_too_old(release):
      found.insert(0, release)
      release = uv.before(name, release)
  except environments.UvError as error:
    raise errors.InconclusiveError(
      f'uv cannot list the releases of {name} up to {new}: {error}'
    ) from error
  return found


def absent(
  package: str, listed: Sequence[str], ends: Sequence[str]
) -> dict[str, str]:
  """Returns why each of the user's two versions is not listed, if it is not."""
  oldest = installs.text(installs.OLDEST)
  return {
    each: f'releases before {oldest} are not supported'
    if is_too_old(each)
    else f'{package} has no such release'
    for each in ends
    if order(each) not in map(order, listed)
  }


def requirements(backend: str, release: str) -> list[str]:
  """Returns a release, the MuJoCo that it was made for, and all they need."""
  name, version = package(backend), installs.numbers(release)
  others = [
    requirement
    for each in registry.needs(backend).packages
    for requirement in each.requirements(version)
    if not requirement.startswith(f'{name}==')
  ]
  engine = 'mujoco-core' if version >= _FIRST_WITH_CORE else 'mujoco'
  # a backend may have a patch release that MuJoCo has not
  series = f'{engine}>={installs.text(version[:2])},<={installs.text(version)}'
  return [f'{name}=={release}', series, *others, *OURS]
