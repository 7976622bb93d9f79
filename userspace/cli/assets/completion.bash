# bash completion for cbpfprof. It needs bash 4.2; the bash-completion package adds the completion
# of a command after --.
# shellcheck shell=bash

# Lists the commands, and says what each word of command $1 can be.
_cbpfprof_tables() {
    commands=()
#TABLES
}

# _cbpfprof_offer 'KIND [CHOICE...]' WORD
_cbpfprof_offer() {
    local kind=${1%% *} choices=${1#* } word=$2 earlier='' IFS=$' \t\n'

    case $kind in
    file | folder)
        compopt -o filenames 2>/dev/null
        mapfile -t COMPREPLY < <(compgen -A "${kind/folder/directory}" -- "$word")
        return
        ;;
    pids) choices=$(compgen -G '/proc/[0-9]*') && choices=${choices//\/proc\//} ;;
    choice | list) ;;
    *) return ;;
    esac
    [[ $kind == choice || $word != *,* ]] || earlier=${word%,*},
    mapfile -t COMPREPLY < <(compgen -P "$earlier" -W "$choices" -- "${word#"$earlier"}")
}

# _cbpfprof_program INDEX WORD: the words from INDEX on are another command's.
_cbpfprof_program() {
    if declare -F _command_offset >/dev/null; then
        _command_offset "$1"
    elif ((COMP_CWORD == $1)); then
        compopt -o filenames 2>/dev/null
        mapfile -t COMPREPLY < <(compgen -c -- "$2")
    else
        _cbpfprof_offer file "$2"
    fi
}

# Sets `awaited` if the flag $1, or the last of joined short flags, still lacks its value.
_cbpfprof_read_flag() {
    local flag=$1

    while [[ $flag == -[^-]?* && ${offers[${flag:0:2}]-} == switch ]]; do
        flag=-${flag:2}
    done
    [[ ${offers[$flag]-switch} == switch ]] || awaited=${offers[$flag]}
}

_cbpfprof() {
    local current=$2 command=record start=1 awaited='' place=first flags_ended='' i word
    local -a commands flags=()
    local -A offers=()

    COMPREPLY=()
    if ((COMP_CWORD > 1)) && [[ ${COMP_WORDS[1]} != -* ]]; then
        command=${COMP_WORDS[1]} start=2
    fi
    _cbpfprof_tables "$command"

    # bash makes a word of each = and : inside one.
    [[ $current != = ]] || current=
    for ((i = start; i < COMP_CWORD; i++)); do
        word=${COMP_WORDS[i]}
        if [[ $word == [=:] ]]; then
            [[ $awaited ]] || awaited=text
        elif [[ $awaited ]]; then
            awaited=
        elif [[ $flags_ended || $word != -?* ]]; then
            place=later
        elif [[ $word != -- ]]; then
            _cbpfprof_read_flag "$word"
        elif [[ ${offers[program]-} ]]; then
            _cbpfprof_program $((i + 1)) "$current"
            return
        else
            flags_ended=yes
        fi
    done

    if [[ $awaited ]]; then
        _cbpfprof_offer "$awaited" "$current"
    elif [[ $current == -* && ! $flags_ended ]]; then
        for word in "${!offers[@]}"; do
            [[ $word != -* ]] || flags+=("$word")
        done
        ((COMP_CWORD > 1)) || flags+=(-V --version)
        _cbpfprof_offer "choice ${flags[*]}" "$current"
    elif ((COMP_CWORD == 1)); then
        _cbpfprof_offer "choice ${commands[*]}" "$current"
    else
        _cbpfprof_offer "${offers[$place]-}" "$current"
    fi
}

complete -F _cbpfprof cbpfprof
