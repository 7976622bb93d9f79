# The heap sampler that runs inside a process. It links against no library, so that it loads beside
# any C library, and it takes none of CFLAGS: it relies on tail calls, and has no runtime for
# instrumented code. Every import is weak, which `-z defs` checks.

PRELOAD_SOURCES := $(wildcard preload/*.c)
PRELOAD_FLAGS := -std=gnu11 -D_GNU_SOURCE -Ibpf $(WARNINGS) $(ARCH_FLAGS) -O2 -fPIC -ffreestanding \
	-fvisibility=hidden -ftls-model=initial-exec -fno-stack-protector -U_FORTIFY_SOURCE -fno-plt -mgeneral-regs-only \
	-fasynchronous-unwind-tables -fomit-frame-pointer -falign-functions=32 \
	$(if $(filter arm64,$(ARCH_NAME)),-mno-outline-atomics -mbranch-protection=none)

$(PRELOAD): $(PRELOAD_SOURCES) $(wildcard preload/*.h) bpf/abi/heap_hooks.h $(BUILD)/flags | packages
	$(call step,LINK,$@) $(CC) $(PRELOAD_FLAGS) -shared -nostdlib -o $@ $(PRELOAD_SOURCES) \
		-Wl,-z,defs,-z,now,-z,relro,-z,noexecstack,-z,nodelete,--hash-style=both,--eh-frame-hdr,--build-id
