/**
 * `D/run`. It uses nothing of a release, and no job replaces it, so all that it expects of trial.ts is part of the
 * install's format. Each of its changes is one rename, which needs no free space and is never half done.
 */
export const launcherScript = String.raw`#!/bin/sh
# Starts the nodeimage agent, and goes back to the old version when a new one does not prove itself.
# Written by "nodeimage host install".
dir=$(dirname "$(readlink -f "$0")")
trial=$dir/trial
next=$trial/next/current
fallback=$trial/fallback/current

agent() { exec "$dir/current/bin/node" "$dir/current/dist/nodeimage.js" "$@"; }
say() { printf 'nodeimage launcher: %s\n' "$1" >&2; }
on_trial() { [ -L "$fallback" ] && [ ! -L "$next" ]; }
running() { kill -0 "$pid" 2>/dev/null; }

# Moving a link named "current" into the folder replaces the one that is there.
switch_to() {
  mv -f "$1" "$dir/" || return
  sync "$dir"
  say "switched to $(readlink "$dir/current")"
}

# Fails if the agent has just removed the link, which is how it says that it has proved itself.
roll_back() {
  say "the new version $1"
  [ -s "$trial/reason" ] || echo "$1" >"$trial/reason"
  switch_to "$fallback"
}

case $1 in daemon | node) ;; *) agent "$@" ;; esac

exec 9<"$dir"
flock -n 9 || { say "cannot lock $dir: is an agent running from it?"; exit 1; }
export NODEIMAGE_HOST_DIR="$dir" NODEIMAGE_LAUNCHER=$$
stopping= pid=
trap 'stopping=1; kill -TERM "$pid" 2>/dev/null' TERM INT HUP

while [ -z "$stopping" ]; do
  if [ -L "$next" ]; then switch_to "$next" || exit; fi
  left= pid=
  if on_trial; then
    # A release may take the launcher, or the whole machine, down with it.
    if echo >>"$trial/starts" && [ "$(wc -l <"$trial/starts")" -le 3 ]; then
      read -r left <"$trial/seconds"
      limit=$left
    else
      roll_back "could not be given another start" || exit
    fi
  fi

  agent "$@" 9<&- &
  pid=$!
  overdue=
  while [ -n "$left" ] && [ -z "$stopping$overdue" ] && on_trial && running; do
    sleep 1 9<&-
    left=$((left - 1))
    if [ "$left" -le 0 ] && on_trial && roll_back "did not prove itself within $limit s"; then overdue=1; fi
  done
  if [ -n "$overdue" ]; then kill -KILL "$pid"; fi
  [ -n "$stopping" ] || wait "$pid"
  code=$?

  if [ -n "$stopping" ]; then
    # Again, in case the signal came before we knew the agent's ID.
    kill -TERM "$pid" 2>/dev/null
    left=30
    while running && [ $((left -= 1)) -ge 0 ]; do sleep 1 9<&-; done
    if running; then kill -KILL "$pid"; fi
    wait "$pid"
    code=$?
    # These mean that it ended before it listened for signals, or before we did.
    case $code in 127 | 143) exit 0 ;; *) exit "$code" ;; esac
  elif on_trial; then
    roll_back "ended with exit code $code" || exit
  elif [ -z "$overdue" ] && [ ! -L "$next" ]; then
    exit "$code"
  fi
done
`;
