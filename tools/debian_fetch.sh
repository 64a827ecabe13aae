#!/bin/bash
# Usage: debian_fetch.sh SUITE PACKAGE
#
# Downloads a Debian source package's upstream tarball into the current folder,
# from the mirror that apt is set up with. Needs no root, and leaves the
# system's apt state alone.
set -euo pipefail
suite=$1 package=$2

keyring=/usr/share/keyrings/debian-archive-keyring.gpg
mirror=
if command -v apt-get >/dev/null && [[ -f $keyring ]]; then
  codename=$(. /etc/os-release && echo "${VERSION_CODENAME:-}")
  mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
    awk -v c="$codename" '$1 == c && $2 ~ /debian[^\/]*\/?$/ && !seen++ {print $2}')
fi
if [[ -z $mirror ]]; then
  echo "apt knows no Debian mirror: set DEBIAN_MIRROR to the URL of one" >&2
  exit 1
fi

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state"/{lists/partial,cache/archives/partial,none}
touch "$state/status"
echo "deb-src [signed-by=$keyring] $mirror $suite main" >"$state/sources.list"
# The system's hooks act on the system's cache, which is not the one updated.
printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$state/apt.conf"

apt=(
  apt-get -qq -c "$state/apt.conf"
  -o Acquire::Languages=none
  -o Acquire::Retries=2
  -o APT::Sandbox::User="$(id -un)"
  -o Dir::Cache="$state/cache"
  -o Dir::Etc::sourcelist="$state/sources.list"
  -o Dir::Etc::sourceparts="$state/none"
  -o Dir::State::lists="$state/lists"
  -o Dir::State::status="$state/status"
)
"${apt[@]}" update --error-on=any
"${apt[@]}" source --download-only --tar-only --only-source "$package"
