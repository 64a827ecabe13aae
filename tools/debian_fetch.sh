#!/bin/bash
# Usage: debian_fetch.sh SHA256 PATH...
#
# Downloads one file into the current folder, from the first of apt's mirrors
# that has it at one of the PATHs. apt does the download, so its proxies and
# credentials apply. Needs no root, and leaves the system's apt state alone.
set -euo pipefail
sha256=$1
shift
name=$(basename "$1")
helper=/usr/lib/apt/apt-helper

# A mirror's pool holds the files of all its releases, so this machine's own
# release need not have the package.
mirrors=()
if [[ -x $helper ]]; then
  mapfile -t mirrors < <(
    apt-get indextargets --no-release-info --format '$(COMPONENT) $(REPO_URI)' |
      awk '$1 ~ /^(main|universe)$/ && !seen[$2]++ {print $2}'
  )
fi

failures=
for mirror in "${mirrors[@]}"; do
  for path in "$@"; do
    if output=$(
      $helper -o Acquire::Retries=2 -o APT::Sandbox::User="$(id -un)" \
        download-file "${mirror%/}/$path" "$PWD/$name" "SHA256:$sha256" 2>&1
    ); then
      exit 0
    fi
    failures+=$(grep -m 1 '^E:' <<<"$output" || echo "$output")$'\n'
    rm -f "$name" "$name.FAILED"
  done
done

echo "${failures}apt knows no mirror that has $name:" \
  "set DEBIAN_MIRROR to the URL of a Debian mirror" >&2
exit 1
