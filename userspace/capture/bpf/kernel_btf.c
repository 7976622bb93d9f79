#include "capture/bpf/kernel_btf.h"

#include <bpf/btf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/u64_list.h"

#define FLAVOR_MARK "___"

struct copier {
    struct btf *kernel;
    struct btf *excerpt;
    uint32_t *new_ids; /* by the kernel's; 0 until copied */
    bool has_failed;
};

static void copier_release(struct copier *copier)
{
    btf__free(copier->kernel);
    btf__free(copier->excerpt);
    free(copier->new_ids);
}

struct error *kernel_btf_open(struct kernel_btf *excerpt)
{
    excerpt->fd = memfd_create("kernel types", MFD_CLOEXEC);
    if (excerpt->fd < 0)
        return error_errno(errno, "cannot make a file in memory");
    snprintf(excerpt->path, sizeof(excerpt->path), "/proc/self/fd/%d", excerpt->fd);
    return NULL;
}

void kernel_btf_close(struct kernel_btf *excerpt)
{
    if (excerpt->path[0])
        fd_close(&excerpt->fd);
    *excerpt = (struct kernel_btf){0};
}

/* Where a type names the `index`th type that it holds by value, or NULL past the last. */
static uint32_t *part_of(const struct btf_type *type, size_t index)
{
    if (btf_is_composite(type))
        return index < btf_vlen(type) ? &btf_members(type)[index].type : NULL;
    if (btf_is_array(type) && index < 2)
        return index ? &btf_array(type)->index_type : &btf_array(type)->type;
    if ((btf_is_typedef(type) || btf_is_mod(type)) && !index)
        return &((struct btf_type *)type)->type;
    return NULL;
}

/* With pointers cut, no type holds itself. */
static void copy_type(struct copier *copier, uint32_t id) // NOLINT(misc-no-recursion)
{
    const struct btf_type *type = btf__type_by_id(copier->kernel, id);
    uint32_t *part;

    if (!id || copier->new_ids[id] || copier->has_failed)
        return;
    for (size_t i = 0; (part = part_of(type, i)); i++)
        copy_type(copier, *part);

    int new_id = btf_is_ptr(type) ? btf__add_ptr(copier->excerpt, 0)
                                  : btf__add_type(copier->excerpt, copier->kernel, type);

    if (new_id < 0) {
        copier->has_failed = true;
        return;
    }
    copier->new_ids[id] = (uint32_t)new_id;
    type = btf__type_by_id(copier->excerpt, (uint32_t)new_id);
    for (size_t i = 0; (part = part_of(type, i)); i++)
        *part = copier->new_ids[*part];
}

/* 0 for a type that no relocation starts from. */
static uint64_t name_hash(const struct btf *btf, uint32_t id)
{
    const struct btf_type *type = btf__type_by_id(btf, id);

    if (!type->name_off || !(btf_is_composite(type) || btf_is_any_enum(type)))
        return 0;

    const char *name = btf__name_by_offset(btf, type->name_off);
    const char *flavor = strstr(name, FLAVOR_MARK);

    return hash_bytes(name, flavor ? (size_t)(flavor - name) : strlen(name));
}

static void copy_namesakes(struct copier *copier, const struct btf *ours)
{
    AUTO_VEC struct u64_list wanted = {0};

    for (uint32_t id = 1; id < btf__type_cnt(ours); id++)
        VEC_PUSH(&wanted, name_hash(ours, id));
    u64_list_sort_unique(&wanted);
    for (uint32_t id = 1; id < btf__type_cnt(copier->kernel); id++) {
        uint64_t hash = name_hash(copier->kernel, id);
        size_t place = hash ? u64_list_lower_bound(&wanted, hash) : wanted.len;

        if (place < wanted.len && wanted.items[place] == hash)
            copy_type(copier, id);
    }
}

struct error *kernel_btf_fill(struct kernel_btf *excerpt, const struct btf *ours)
{
    AUTO(copier_release) struct copier copier = {.kernel = btf__load_vmlinux_btf()};
    uint32_t size;

    if (!copier.kernel || !(copier.excerpt = btf__new_empty()))
        return error_errno(errno, "cannot read the kernel's BTF");
    copier.new_ids = xcalloc(btf__type_cnt(copier.kernel), sizeof(*copier.new_ids));
    copy_namesakes(&copier, ours);

    const void *bytes = copier.has_failed ? NULL : btf__raw_data(copier.excerpt, &size);

    if (!bytes)
        return error_errno(errno, "cannot copy from the kernel's BTF");
    return fd_write_all(excerpt->fd, bytes, size);
}
