# fish completion for cbpfprof.

function __cbpfprof_at_start
    test (count (commandline -opc)) -eq 1
end

function __cbpfprof_in -a command
    set -l word (commandline -opc)[2]
    string match -qr -- '^[^-]' "$word"; or set word record
    test "$word" = $command
end

function __cbpfprof_follows -a command
    __cbpfprof_in $command; and test (count (commandline -opc)) -eq 2
end

function __cbpfprof_takes_flags -a command
    __cbpfprof_in $command; and not contains -- -- (commandline -opc)
end

function __cbpfprof_in_program -a command
    __cbpfprof_in $command; and contains -- -- (commandline -opc)
end

# Completes what follows -- as a command line of its own.
function __cbpfprof_program
    set -l words (commandline -opc)
    set -e words[1..(contains -i -- -- $words)]
    set -l line (string escape -- $words) (commandline -ct)
    complete -C "$line"
end

# Offers each argument as the last item of a list with commas.
function __cbpfprof_list
    set -l earlier (commandline -ct | string replace -r -- '^(--[^=]*=|-\w)' '' | string match -r -- '.*,')
    printf '%s\n' "$earlier"$argv
end

function __cbpfprof_pids
    __cbpfprof_list (__fish_complete_pids)
end

function __cbpfprof_folder
    __fish_complete_directories (commandline -ct | string replace -r -- '^--[^=]*=' '')
end

complete -c cbpfprof -e
complete -c cbpfprof -f
complete -c cbpfprof -n __cbpfprof_at_start -s V -l version -d 'print the version'
#TABLES
