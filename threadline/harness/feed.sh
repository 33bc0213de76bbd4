#!/bin/sh
# feed.sh FOLDER PROGRAM...: runs the program, and reads names from standard input. Each name's file
# goes to the program whole and once, however often a restarted daemon sends the name again.
threadline_folder=$1 # The program inherits any variable of the user's that this overwrites.
shift
command mkfifo "$threadline_folder/fed" || exit
exec 3<&0
set -C
while read -r name <&3; do
    if { true >"$threadline_folder/claim.$name"; } 2>/dev/null; then
        command cat "$threadline_folder/line.$name" || exit
        true >|"$threadline_folder/line.$name"
    fi
done >|"$threadline_folder/fed" &
exec "$@" <"$threadline_folder/fed" 3<&-
