#!/bin/sh
# serve.sh FOLDER: in a guest, runs the scripts that the host puts in FOLDER, one after another.
number=0
while :; do
    job=$1/$number
    until [ -e "$job.sh" ]; do
        [ ! -e "$1/end" ] || exit 0
        sleep 0.1
    done
    sh "$job.sh" >/tmp/job.out 2>/tmp/job.err
    echo "$?" >"$job.part"
    cp /tmp/job.out "$job.out"
    cp /tmp/job.err "$job.err"
    mv "$job.part" "$job.status"
    number=$((number + 1))
done
