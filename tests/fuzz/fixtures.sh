#!/bin/sh
# fixtures.sh FOLDER [DATA]: builds the files that seeds are made from. DATA holds more profiles.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
data=$(realpath -m "${2:-/nonexistent}")
mkdir -p "$1"
cd "$1"

build() {
    name=$1 compiler=$2
    shift 2
    "$compiler" -O2 -fPIC -shared -nostartfiles -fno-rtti -Wl,--build-id -o "$name" "$@" \
        "$here/subject.cc"
}

# Clears e_shoff and e_shnum.
drop_sections() {
    cp "$1" "$2"
    head -c 8 /dev/zero | dd of="$2" bs=1 seek=40 conv=notrunc status=none
    head -c 4 /dev/zero | dd of="$2" bs=1 seek=60 conv=notrunc status=none
}

build dwarf-5 g++ -g
build dwarf-4 g++ -gdwarf-4
build dwarf-3 g++ -gdwarf-3
build dwarf-64 g++ -g -gdwarf64
build dwarf-clang clang++ -g -fuse-ld=lld
objcopy --compress-debug-sections=zlib dwarf-5 dwarf-zlib
objcopy --compress-debug-sections=zlib-gnu dwarf-4 dwarf-zlib-gnu
objcopy --compress-debug-sections=zstd dwarf-5 dwarf-zstd || echo "objcopy lacks zstd" >&2
for version in 4 5; do
    g++ -O2 -fPIC -g -gdwarf-$version -gsplit-dwarf -c -o split.o "$here/subject.cc"
    g++ -shared -nostartfiles -o dwarf-split-$version split.o
    for section in $(readelf -SW split.dwo | grep -o '\.debug_[a-z_]*\.dwo' | sort -u); do
        objcopy --dump-section "$section=section" split.dwo unused
        objcopy --add-section "$section=section" dwarf-split-$version
    done
done

build cfi-gcc g++ -s
build cfi-clang clang++ -s -fuse-ld=lld -fno-omit-frame-pointer
build cfi-no-index g++ -s -Wl,--no-eh-frame-hdr
build cfi-none g++ -s -fno-exceptions -fno-asynchronous-unwind-tables \
    -Wl,--no-ld-generated-unwind-info
build cfi-debug-frame g++ -g1 -fno-exceptions -fno-asynchronous-unwind-tables
objcopy --compress-debug-sections=zlib cfi-debug-frame cfi-compressed
gcc -O2 -s -o cfi-program "$here/../workloads/split.c"
cp "$(gcc -print-file-name=libc.so.6)" libc

echo 'V1 { global: realigns; }; V2 { global: *; } V1;' >versions
build elf-versions g++ -Wl,--version-script=versions
build elf-ibt g++ -fcf-protection -Wl,-z,ibtplt,-z,now,--hash-style=sysv
gcc -O2 -fPIC -shared -nostartfiles -D_GNU_SOURCE -o elf-allocator "$here/../workloads/heap_shim.c"
cp dwarf-5 elf-described
cp cfi-clang elf-lld
drop_sections elf-versions elf-no-sections
drop_sections elf-ibt elf-no-sections-sysv
objcopy --only-keep-debug dwarf-5 elf-debug-only
objcopy --only-keep-debug elf-versions mini
xz -f --check=none mini
objcopy -S --add-section .gnu_debugdata=mini.xz --add-gnu-debuglink=elf-debug-only elf-versions \
    elf-mini-debug

# Enough of each runtime's exports to pass for it.
{
    echo 'void Py_Initialize(void) {} const long Py_Version = 0x030d00f0;'
    echo 'struct { char cookie[8]; long words[127]; } _PyRuntime = {"xdebugpy", {0x030d00f0}};'
    echo 'const char api[] = "API20220829,NTS", version[] = "X-Powered-By: PHP/8.2.1";'
    echo 'char executor_globals[64]; void next(void); void stop(void) __attribute__((cold));'
    for loop in _PyEval_EvalFrameDefault execute_ex zend_execute; do
        echo "void $loop(volatile int *n) { while (*n) { next(); if (*n == 9) stop(); } }"
    done
    echo 'int _ZN2v88internal7Version6major_E = 11, _ZN2v88internal7Version6minor_E = 3;'
    echo 'int v8dbg_HeapObjectTag = 1, v8dbg_class_Map__instance_type__uint16_t = 12;'
    grep -o 'gHotSpotVM[A-Za-z]*' "$here/../../userspace/runtime/hotspot/tables.c" |
        sed 's/.*/long &;/'
} | gcc -O2 -s -fPIC -shared -nostartfiles -o elf-runtimes -x c -

echo 'package main; func main() {}' >main.go
go build -ldflags='-s -w' -o go-plain main.go
drop_sections go-plain go-no-sections

for file in "$data"/*; do
    [ ! -f "$file" ] || cp "$file" "data-${file##*/}"
done
cp "$here"/../fixtures/store-v1/*.seg "$here/../../deploy/systemd/agent.yaml" .
for recording in "$here/../fixtures/runtimes/$(uname -m)"/*.gz; do
    name=$(basename "$recording" .gz)
    gunzip <"$recording" >"runtime-$name"
done
