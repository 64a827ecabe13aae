"""Finds the files that a URDF names as package:// or file://."""

from collections.abc import Iterator
import os
import pathlib
import re
import urllib.parse
from xml.etree import ElementTree

from mujoco_parity import files

SCHEME = re.compile(r'(package|file)://', re.IGNORECASE)


def find(uri: str, folder: files.PathLike) -> pathlib.Path | None:
  """Returns the file that a model in `folder` means, if there is one."""
  scheme = SCHEME.match(uri)
  if scheme is None:
    return None
  rest = uri[scheme.end() :]
  # a model may be reached through a link, and its package may be at either end
  folders = [
    pathlib.Path(f(folder)) for f in (os.path.abspath, os.path.realpath)
  ]
  places = _in_package if scheme[1].lower() == 'package' else _on_disk
  for name in (rest, urllib.parse.unquote(rest)):
    for each in folders:
      for path in places(name, each):
        if os.path.isfile(path):
          return path
  return None


def advice(uri: str) -> str:
  """Says what to do about a URI that `find` did not find."""
  scheme, _, rest = uri.partition('://')
  if scheme.lower() != 'package':
    return f'no file is at {uri}'
  return (
    f'cannot find {uri}; if the package {rest.partition("/")[0]} is elsewhere, '
    'add the folder that holds it to ROS_PACKAGE_PATH'
  )


def _on_disk(name: str, folder: pathlib.Path) -> Iterator[pathlib.Path]:
  # exporters also write relative paths, which a file URI cannot have
  yield folder / re.sub('^localhost/', '/', name)


def _in_package(name: str, folder: pathlib.Path) -> Iterator[pathlib.Path]:
  """Yields where a package's file may be, the likeliest place first."""
  package, _, inside = name.lstrip('/').partition('/')
  inside = inside.lstrip('/')
  above = [folder, *folder.parents]
  for each in above:
    if package in (each.name, _declared_name(each)):
      yield each / inside
  for root in _listed('ROS_PACKAGE_PATH'):
    if package in (root.name, _declared_name(root)):
      yield root / inside
    yield root / package / inside
  for prefix in _listed('AMENT_PREFIX_PATH'):
    yield prefix / 'share' / package / inside
  for each in above:
    yield each / package / inside
  # the model's own package, copied without its manifest under another name
  if not any(map(_declared_name, above)):
    for each in above[:2]:
      yield each / inside


def _declared_name(folder: pathlib.Path) -> str | None:
  try:
    name = ElementTree.parse(folder / 'package.xml').findtext('name')
  except (OSError, ElementTree.ParseError):
    return None
  return name and name.strip()


def _listed(variable: str) -> list[pathlib.Path]:
  names = os.environ.get(variable, '').split(os.pathsep)
  return [pathlib.Path(name).absolute() for name in names if name]
