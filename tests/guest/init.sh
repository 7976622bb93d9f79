#!/guest/busybox sh
# shellcheck shell=dash disable=SC1091,SC2154
# A guest's first process. It builds the root, moves into it, and runs there as `init.sh run`.
# machine.py writes /guest/settings and /guest/command.
set -eu
. /guest/settings
export PATH=/guest/bin

share() {
    mkdir -p "$2"
    mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

build_root() {
    /guest/busybox mkdir -p /guest/bin /upper /new
    /guest/busybox --install -s /guest/bin
    for module in $modules; do
        insmod "/guest/modules/$module.ko"
    done
    share root /lower ro,cache=loose
    mount -t tmpfs -o size=90% tmpfs /upper
    mkdir /upper/files /upper/work
    mount -t overlay -o lowerdir=/lower,upperdir=/upper/files,workdir=/upper/work overlay /new
    mkdir -p /new/proc /new/sys /new/dev /new/run /new/tmp
    chmod 1777 /new/tmp
    mount -t proc proc /new/proc
    mount -t sysfs sysfs /new/sys
    mount -t devtmpfs devtmpfs /new/dev
    mkdir /new/dev/pts /new/dev/shm
    mount -t devpts devpts /new/dev/pts
    mount -t tmpfs tmpfs /new/dev/shm
    mount -t tmpfs -o mode=755 tmpfs /new/run
    ln -s /proc/self/fd /new/dev/fd
    ln -s fd/0 /new/dev/stdin
    ln -s fd/1 /new/dev/stdout
    ln -s fd/2 /new/dev/stderr
    [ -z "$cgroup2" ] || mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
    share scratch "/new$scratch" cache=none
    cp -a /guest /new/
    hostname guest
    ip link set lo up
    stty -onlcr
}

run() {
    # The pipe keeps the command from seeing a terminal. What it leaves running holds nothing up.
    mkfifo /guest/output
    cat /guest/output &
    status=0
    sh /guest/command </dev/null >/guest/output 2>&1 || status=$?
    echo "$status" >"$scratch/.status"
    sleep 1
    poweroff -f
}

if [ "${1:-}" != run ]; then
    build_root
    exec switch_root /new /guest/init.sh run
elif [ -n "$init" ]; then
    run &
    PATH=/usr/sbin:/usr/bin:/sbin:/bin
    eval "exec $init"
else
    mount --make-rshared /
    run
fi
