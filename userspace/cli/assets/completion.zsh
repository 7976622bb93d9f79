#compdef cbpfprof
# zsh completion for cbpfprof: a file named _cbpfprof in $fpath, or sourced after compinit.

# Lists the commands, and says what each word of command $1 can be.
_cbpfprof_tables() {
#TABLES
}

# zsh's own _pids knows only this terminal's processes.
_cbpfprof_pids() {
    local -a pids=(/proc/<->(N:t)) labels
    local pid name

    for pid in $pids; do
        { read -r name </proc/$pid/comm } 2>/dev/null || name=
        labels+=("$pid ${(V)name}")
    done
    compadd "$@" -d labels -a pids
}

_cbpfprof() {
    local -a subcommands specs
    local command=record takes_program curcontext=$curcontext

    if ((CURRENT > 2)) && [[ $words[2] != -* ]]; then
        command=$words[2]
        shift words
        ((CURRENT--))
    elif ((CURRENT == 2)); then
        command=${${(M)PREFIX:#-*}:+record}
    fi
    _cbpfprof_tables "$command"

    local dashes=${words[(i)--]}

    if [[ -z $command ]]; then
        _describe -t commands command subcommands
    elif [[ -n $takes_program ]] && ((dashes < CURRENT)); then
        shift $dashes words
        ((CURRENT -= dashes))
        _normal
    elif (($#specs)); then
        [[ $words[1] == $command ]] || ((CURRENT > 2)) || specs+=({-V,--version}'[print the version]')
        _arguments -s -S : $specs
    fi
}

if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
    _cbpfprof "$@"
else
    compdef _cbpfprof cbpfprof
fi
