#!/bin/sh
# Claude runs this before a tool that may change files: gate.sh GATE DAEMON_LOCK.
# It waits until the daemon has its snapshot of the folder, for 10 seconds at most. The snapshot
# counts only if the daemon makes the link before this script does.
unset -f cat ln sleep # Where sh is bash, the user's exported functions would replace them.
cat >/dev/null
tries=500
while [ ! -L "$1" ] && [ $((tries -= 1)) -gt 0 ] && read -r pid <"$2" && kill -0 "$pid"; do
    sleep 0.02
done 2>/dev/null
[ -L "$1" ] || ln -s late "$1" 2>/dev/null
exit 0
