#!/bin/sh
# feed.sh FOLDER PROGRAM...: becomes the program. Each name that is read stands for a file, which
# goes to the program's input whole and once, however often a daemon dies and names it again.
folder=$1
shift
mkfifo "$folder/fed" || exit
exec 3<&0
set -C
while read -r name <&3; do
    if { true >"$folder/claim.$name"; } 2>/dev/null; then
        cat "$folder/line.$name" || exit
        true >|"$folder/line.$name"
    fi
done >|"$folder/fed" &
exec "$@" <"$folder/fed" 3<&-
