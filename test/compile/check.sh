#!/usr/bin/env bash
# check.sh [WORDS...] -- COMMAND...
# Checks that a compiler fails with at most two errors, in a short output that has all the words.
set -euo pipefail
most_lines=30
most_bytes=3000

words=()
while [[ $1 != -- ]]; do words+=("$1") && shift; done
shift

refuse() {
  printf '%s\n\nFAILED: %s\n' "$output" "$1"
  exit 1
}

if output=$(LC_ALL=C "$@" 2>&1); then refuse "it compiled"; fi
# Lines of source are left out of the search: they would quote an assertion that did not fail.
messages=$(grep -vE '^ *[0-9]* \|' <<<"$output")
for word in "${words[@]}"; do
  [[ $messages == *"$word"* ]] || refuse "no message has \"$word\""
done
errors=$(grep -c 'error: ' <<<"$messages" || true)
((errors <= 2)) || refuse "$errors errors"
(($(wc -l <<<"$output") <= most_lines)) || refuse "over $most_lines lines"
# The length of the checkout's path is not the message's fault.
text=$(sed -E 's|/[^ :]*/||g' <<<"$output")
((${#text} <= most_bytes)) || refuse "over $most_bytes bytes"
