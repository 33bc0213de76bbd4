#!/bin/sh
# Claude runs this for each hook event: hook.sh FOLDER SPOOL. It never waits for the daemon.
# An input of ours gets through only with an unclaimed ticket, so no input runs twice.
unset -f cat mv rm tail # Where sh is bash, the user's exported functions would replace them.
LC_ALL=C
folder=$1 spool=$2
input=$(cat)
input_id=-

# The event gets a file of its own; only a short line, which can't interleave, is appended.
report() {
    name=hook.$$
    while [ -e "$folder/$name" ]; do name=$name+; done
    printf %s "$input" >"$folder/$name" && echo "$CLAUDE_PID $name $1" >>"$spool"
}

block() {
    report blocked
    echo "{\"decision\":\"block\",\"reason\":\"$1\"}"
    exit 0
}

# Inside a JSON string every quote is escaped, so a message's text can't match these patterns.
case $input in
*'"hook_event_name":"UserPromptSubmit"'*)
    case $input in *'"prompt":"<threadline-'* | \
        *'"prompt":"[threadline-'????????????'] See the attached message."'*)
        input_id=$(printf %.12s "${input#*\"prompt\":\"?threadline-}")
    esac
    case $input_id in *[!0-9a-f]*) input_id=- ;; esac
    # A prompt that joins a running turn has that turn's id.
    turn=$(printf %.36s "${input#*\"prompt_id\":\"}")
    if [ "$input_id" = - ]; then
        case $input in # A task's report that joins our turn leaves the turn ours.
        *'"prompt":"<task-notification'*) [ "$turn" = "$(cat "$folder/ours" 2>/dev/null)" ] ;;
        *) false ;;
        esac || echo "$turn" >"$folder/theirs"
        if [ -f "$folder/aside" ] && mv "$folder/aside" "$folder/aside.$$" 2>/dev/null; then
            tail -n 1 "$folder/aside.$$" && mv "$folder/aside.$$" "$folder/aside.given"
        fi
    elif [ -f "$folder/theirs" ] && read -r theirs <"$folder/theirs" && [ "$turn" = "$theirs" ]; then
        block "Threadline will deliver this message after the running turn."
    fi
    ;;
*'"hook_event_name":"SessionStart"'*)
    [ ! -f "$folder/greeting" ] || { cat "$folder/greeting" && rm "$folder/greeting"; }
    ;;
esac

if [ "$input_id" != - ]; then
    set -C
    if [ -f "$folder/ticket.$input_id" ] && { true >"$folder/claim.$input_id"; } 2>/dev/null; then
        [ ! -s "$folder/ticket.$input_id" ] || cat "$folder/ticket.$input_id"
    else
        block "Threadline already delivered or withdrew this message."
    fi
    set +C
    echo "$turn" >"$folder/ours"
fi

if [ -n "$CLAUDE_CODE_MESSAGING_SOCKET" ] && [ ! -e "$folder/inbox.$CLAUDE_PID" ]; then
    printf '%s %s' "$CLAUDE_CODE_MESSAGING_TOKEN" "$CLAUDE_CODE_MESSAGING_SOCKET" \
        >"$folder/inbox.$CLAUDE_PID"
fi

report "$input_id"
exit 0
