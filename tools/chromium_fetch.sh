#!/bin/bash
# Unpacks Debian's headless Chromium, and the libraries and font that this
# machine lacks for it, into ./root. Needs no root, and leaves the system's apt
# state alone.
set -euo pipefail

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state"/{lists/partial,cache/archives/partial}
# The system's hooks act on the system's cache, which is not the one updated.
printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$state/apt.conf"

apt=(
  apt-get -qq -c "$state/apt.conf"
  -o Acquire::Languages=none
  -o Acquire::Retries=2
  -o APT::Sandbox::User="$(id -un)"
  -o Debug::NoLocking=true
  -o Dir::Cache="$state/cache"
  -o Dir::State::lists="$state/lists"
)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends --reinstall --yes \
  chromium-headless-shell chromium-common fonts-dejavu-core
for package in "$state"/cache/archives/*.deb; do
  dpkg-deb --extract "$package" root
done

cat >fonts.conf <<END
<fontconfig>
  <dir>$PWD/root/usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
</fontconfig>
END
libraries=$(find "$PWD/root" -maxdepth 4 -type d \( -name '*-linux-gnu' -o -name pulseaudio \) -printf '%p:')
{
  echo '#!/bin/bash'
  printf 'export FONTCONFIG_FILE=%q LD_LIBRARY_PATH=%q\n' "$PWD/fonts.conf" "$libraries$PWD/root/usr/lib/chromium"
  printf 'exec %q "$@"\n' "$PWD/root/usr/lib/chromium/chromium-headless-shell"
} >chromium
chmod +x chromium
./chromium --version
