"""Builds the wheel that pip would, but with the extensions that Bazel built."""

import argparse
import base64
import contextlib
import hashlib
import os
import pathlib
import platform
import re
import shutil
import sys
import tempfile
import zipfile

from setuptools import build_meta


def _pure_wheel(files: list[list[str]]) -> tuple[str, dict[str, bytes]]:
  """Returns NAME-VERSION and the contents of the wheel that `files` build."""
  with tempfile.TemporaryDirectory() as folder:
    for name, source in files:
      target = pathlib.Path(folder, name)
      target.parent.mkdir(parents=True, exist_ok=True)
      shutil.copyfile(source, target)
    os.environ['MUJOCO_PARITY_PREBUILT'] = '1'  # see setup.py
    with contextlib.chdir(folder):
      wheel = build_meta.build_wheel('dist', {'--global-option': ['--quiet']})
      with zipfile.ZipFile(f'dist/{wheel}') as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
  return wheel.removesuffix('-py3-none-any.whl'), contents


def _tag(libraries: list[bytes]) -> str:
  """Returns this Python's tag, for the newest glibc that `libraries` need."""
  minors = re.findall(rb'GLIBC_2\.(\d+)', b''.join(libraries))
  python = f'cp{sys.version_info.major}{sys.version_info.minor}'
  system = f'manylinux_2_{max(map(int, minors))}_{platform.machine()}'
  return f'{python}-{python}{sys.abiflags}-{system}'


def _record_line(name: str, data: bytes) -> str:
  digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest())
  return f'{name},sha256={digest.decode().rstrip("=")},{len(data)}\n'


def _write(path: pathlib.Path, contents: dict[str, bytes], record: str) -> None:
  contents = {name: data for name, data in contents.items() if name != record}
  lines = [_record_line(*item) for item in sorted(contents.items())]
  contents[record] = ''.join([*lines, f'{record},,\n']).encode()

  # metadata last, and ZipInfo's fixed date, so that equal inputs give one file
  with zipfile.ZipFile(path, 'w') as archive:
    for name in sorted(contents, key=lambda name: ('.dist-info' in name, name)):
      entry = zipfile.ZipInfo(name)
      entry.external_attr = 0o100644 << 16
      archive.writestr(entry, contents[name], zipfile.ZIP_DEFLATED)


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--out', type=pathlib.Path, required=True)
  for flag in ('--source', '--native', '--license'):
    parser.add_argument(
      flag, nargs=2, action='append', default=[], metavar=('NAME', 'FILE')
    )
  args = parser.parse_args()

  stem, contents = _pure_wheel(args.source)
  info = f'{stem}.dist-info'
  native = {
    name.removeprefix('python/'): pathlib.Path(path).read_bytes()
    for name, path in args.native
  }
  contents |= native
  for name, path in args.license:
    contents[f'{info}/licenses/{name}'] = pathlib.Path(path).read_bytes()

  tag = _tag(list(native.values()))
  contents[f'{info}/WHEEL'] = (
    contents[f'{info}/WHEEL']
    .replace(b'Root-Is-Purelib: true', b'Root-Is-Purelib: false')
    .replace(b'py3-none-any', tag.encode())
  )
  _write(args.out / f'{stem}-{tag}.whl', contents, f'{info}/RECORD')


if __name__ == '__main__':
  main()
