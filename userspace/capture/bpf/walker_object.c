#include "capture/bpf/walker_object.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "sampler.skel.h"
#include "walkers.skel.h"

static const void *(*const elf_bytes_of[RUNTIME_COUNT])(size_t *size) = {
#define X(id, folder) [RUNTIME_##id] = folder##_walker_bpf__elf_bytes,
    RUNTIMES(X)
#undef X
};

static const struct btf_type *find_section(const struct btf *btf, const char *name)
{
    int id = btf__find_by_name_kind(btf, name, BTF_KIND_DATASEC);

    return id < 0 ? NULL : btf__type_by_id(btf, (uint32_t)id);
}

static const char *variable_name(const struct btf *btf, const struct btf_var_secinfo *variable)
{
    return btf__name_by_offset(btf, btf__type_by_id(btf, variable->type)->name_off);
}

/* Where a constant is until its object is loaded, or NULL. */
static void *find_constant(const struct bpf_object *object, const char *name)
{
    const struct btf *btf = bpf_object__btf(object);
    const struct btf_type *section = find_section(btf, ".rodata");
    size_t size;
    char *bytes =
        (char *)bpf_map__initial_value(bpf_object__find_map_by_name(object, ".rodata"), &size);

    for (size_t i = 0; bytes && section && i < btf_vlen(section); i++) {
        if (!strcmp(variable_name(btf, &btf_var_secinfos(section)[i]), name))
            return bytes + btf_var_secinfos(section)[i].offset;
    }
    return NULL;
}

/* One by one, because a walker may have constants of its own between them. */
static void copy_settings(struct bpf_object *object, const struct sampler *sampler,
                          uint32_t runtime)
{
    const struct btf *btf = bpf_object__btf(sampler->bpf->obj);
    const struct btf_type *section = find_section(btf, ".rodata");

    for (size_t i = 0; i < btf_vlen(section); i++) {
        const struct btf_var_secinfo *from = &btf_var_secinfos(section)[i];
        void *to = find_constant(object, variable_name(btf, from));

        if (to)
            memcpy(to, (const char *)sampler->bpf->rodata + from->offset, from->size);
    }

    struct sampler_settings *settings = find_constant(object, "settings");

    settings->other_walkers &= (uint16_t)(0xfffe << runtime);
    settings->own_runtime = (uint8_t)runtime;
}

/* The sampler's map that stands in for a walker's, or NULL. */
static const struct bpf_map *shared_map(const struct sampler *sampler,
                                        const struct bpf_object *object, const struct bpf_map *map)
{
    if (bpf_map__is_internal(map))
        return map == bpf_object__find_map_by_name(object, ".bss") ? sampler->bpf->maps.bss : NULL;

    const struct bpf_map *ours =
        bpf_object__find_map_by_name(sampler->bpf->obj, bpf_map__name(map));

    return ours == sampler->bpf->maps.walk_homes ? NULL : ours;
}

static struct error *share_maps(struct bpf_object *object, const struct sampler *sampler)
{
    struct bpf_map *map;

    bpf_object__for_each_map(map, object)
    {
        const struct bpf_map *ours = shared_map(sampler, object, map);

        if (ours && bpf_map__value_size(ours) != bpf_map__value_size(map))
            return error_new("its walker's BPF map %s is not the sampler's", bpf_map__name(map));
        if (ours && bpf_map__reuse_fd(map, bpf_map__fd(ours)))
            return error_errno(errno, "cannot share the BPF map %s", bpf_map__name(map));
    }
    return NULL;
}

/* Each of the heap's programs that take stacks has an array of its own. NULL for any other. */
static const struct bpf_map *own_array(const struct sampler *sampler,
                                       const struct bpf_program *program)
{
    AUTO_FREE char *name = xasprintf("%s_walkers", bpf_program__name(program));

    return bpf_object__find_map_by_name(sampler->bpf->obj, name);
}

/* The source whose samples a program takes, or SOURCE_COUNT. */
static uint32_t source_of(const struct sampler *sampler, const struct bpf_program *program)
{
    const char *name = bpf_program__name(program);
    uint32_t event = (uint32_t)(name[strlen(name) - 1] - '0');

    if (own_array(sampler, program))
        return SOURCE_HEAP;
    if (!strcmp(name, "on_sample"))
        return SOURCE_CLOCK;
    if (!strcmp(name, "on_switch"))
        return SOURCE_OFF_CPU;
    if (!strcmp(name, "on_probe"))
        return SOURCE_PROBE;
    return event < MAX_SAMPLED_EVENTS ? SOURCE_FIRST_EVENT + event : SOURCE_COUNT;
}

static void choose_programs(struct bpf_object *object, const struct sampler *sampler)
{
    struct bpf_program *program;

    bpf_object__for_each_program(program, object)
    {
        const struct bpf_program *ours =
            bpf_object__find_program_by_name(sampler->bpf->obj, bpf_program__name(program));

        bpf_program__set_autoload(program, bpf_program__autoload(ours) &&
                                               source_of(sampler, ours) < SOURCE_COUNT);
        bpf_program__set_expected_attach_type(program, bpf_program__expected_attach_type(ours));
    }
}

static const struct bpf_map *array_for(const struct sampler_bpf *bpf, enum bpf_prog_type type)
{
    switch (type) {
    case BPF_PROG_TYPE_PERF_EVENT:
        return bpf->maps.event_walkers;
    case BPF_PROG_TYPE_RAW_TRACEPOINT:
        return bpf->maps.raw_hit_walkers;
    case BPF_PROG_TYPE_TRACEPOINT:
        return bpf->maps.hit_walkers;
    default:
        return bpf->maps.probe_walkers;
    }
}

static struct error *install_programs(struct bpf_object *object, const struct sampler *sampler,
                                      uint32_t runtime)
{
    struct bpf_program *program;

    bpf_object__for_each_program(program, object)
    {
        const struct bpf_map *array =
            own_array(sampler, program) ?: array_for(sampler->bpf, bpf_program__type(program));
        uint32_t slot = WALKER_SLOT(source_of(sampler, program), 1u << runtime);

        if (!bpf_program__autoload(program))
            continue;

        int fd = bpf_program__fd(program);

        if (bpf_map_update_elem(bpf_map__fd(array), &slot, &fd, BPF_ANY))
            return error_errno(errno, "cannot install its walker");
    }
    return NULL;
}

static struct bpf_map *common_map(const struct bpf_object *object, enum walker_map which)
{
    static const char *const names[WALKER_MAP_COUNT] = {
        [WALKER_MAP_PROCESSES] = "runtime_processes",
        [WALKER_MAP_DRAFTS] = "runtime_drafts",
        [WALKER_MAP_SEEN_FRAMES] = "seen_frames",
    };

    return bpf_object__find_map_by_name(object, names[which]);
}

void walker_maps_close(struct walker_maps *maps)
{
    for (size_t i = 0; maps->exist && i < WALKER_MAP_COUNT; i++)
        fd_close(&maps->fds[i]);
    maps->exist = false;
}

static struct error *keep_common_maps(const struct bpf_object *object, struct walker_maps *maps)
{
    int failure = 0;

    for (enum walker_map which = 0; which < WALKER_MAP_COUNT; which++) {
        maps->fds[which] = fcntl(bpf_map__fd(common_map(object, which)), F_DUPFD_CLOEXEC, 0);
        failure = maps->fds[which] < 0 ? errno : failure;
    }
    maps->exist = true;
    if (failure)
        walker_maps_close(maps);
    return failure ? error_errno(failure, "cannot keep its walker's maps") : NULL;
}

static struct error *load_object(const struct sampler *sampler, uint32_t runtime,
                                 struct bpf_object *object, struct walker_maps *maps)
{
    uint64_t bytes = 0;
    struct bpf_map *map;

    copy_settings(object, sampler, runtime);
    choose_programs(object, sampler);
    bpf_map__set_max_entries(common_map(object, WALKER_MAP_PROCESSES),
                             sampler->sizes.walker_processes);
    TRY(share_maps(object, sampler));
    for (enum walker_map which = 0; maps->exist && which < WALKER_MAP_COUNT; which++) {
        if (which == WALKER_MAP_DRAFTS && sampler->is_twin)
            continue;
        if (bpf_map__reuse_fd(common_map(object, which), maps->fds[which]))
            return error_errno(errno, "cannot share its walker's maps");
        bytes -= map_memory_bytes(common_map(object, which));
    }
    if (bpf_object__load(object))
        return error_errno(errno, "the kernel refused its walker (--verbose shows the log)");
    if (!maps->exist)
        TRY(keep_common_maps(object, maps));
    bpf_object__for_each_map(map, object)
    {
        if (!shared_map(sampler, object, map))
            bytes += map_memory_bytes(map);
    }
    maps->bytes += bytes;
    return install_programs(object, sampler, runtime);
}

/* The sampler's arrays keep the programs, and those their maps, once the object is closed. */
struct error *walker_object_load(const struct sampler *sampler, uint32_t runtime,
                                 struct walker_maps *maps)
{
    if (sampler->bpf->rodata->settings.kernel_walks_user_stack)
        return error_new("this kernel can deadlock when BPF reads user memory");
    if (!sampler->bpf->rodata->settings.other_walkers)
        return error_new("its walker needs the kernel's BPF JIT compiler");

    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "walker",
                .btf_custom_path = sampler->kernel_types.path);
    size_t size;
    const void *bytes = elf_bytes_of[runtime](&size);
    struct bpf_object *object = bpf_object__open_mem(bytes, size, &options);

    if (!object)
        return error_errno(errno, "cannot open its walker");

    struct error *error = load_object(sampler, runtime, object, maps);

    bpf_object__close(object);
    release_constant(bytes, size);
    malloc_trim(0); /* libbpf has just freed the programs */
    return error;
}
