#!/bin/sh
# Claude runs this for each hook event: hook.sh FOLDER SPOOL. It never waits for the daemon.
# A prompt of ours gets through only with an unclaimed ticket, so none runs twice.
LC_ALL=C
folder=$1
input=$(cat)
handoff=-

# Inside a JSON string every quote is escaped, so a message's text can't match these.
case $input in
*'"prompt":"<threadline-'* | *'"prompt":"[threadline-'????????????'] See the attached message."'*)
    case $input in *'"hook_event_name":"UserPromptSubmit"'*)
        handoff=$(printf %.12s "${input#*\"prompt\":\"?threadline-}")
    esac
esac
case $handoff in *[!0-9a-f]*) handoff=- ;; esac

if [ "$handoff" != - ]; then
    set -C
    if [ -f "$folder/ticket.$handoff" ] && { true >"$folder/claim.$handoff"; } 2>/dev/null; then
        [ ! -s "$folder/ticket.$handoff" ] || cat "$folder/ticket.$handoff"
    else
        echo '{"decision":"block","reason":"Threadline already delivered or withdrew this message."}'
        exit 0
    fi
    set +C
fi

if [ -n "$CLAUDE_CODE_MESSAGING_SOCKET" ] && [ ! -e "$folder/inbox.$CLAUDE_PID" ]; then
    printf '%s %s' "$CLAUDE_CODE_MESSAGING_TOKEN" "$CLAUDE_CODE_MESSAGING_SOCKET" \
        >"$folder/inbox.$CLAUDE_PID"
fi

# The event gets a file of its own; only a short line, which can't interleave, is appended.
name=hook.$$
while [ -e "$folder/$name" ]; do name=$name+; done
printf %s "$input" >"$folder/$name" && echo "$CLAUDE_PID $name $handoff" >>"$2"
exit 0
